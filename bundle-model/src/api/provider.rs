//! The providers that a metric can measure with.

use serde_json::{Map, Value};

use super::{Unsupported, free_form_map};

api_structs!(
    /// How to measure. It has exactly one key.
    pub struct Provider {
        /// By a Prometheus query.
        pub prometheus: Option<PrometheusQuery>,
        /// By an HTTP request.
        pub web: Option<WebQuery>,
        /// By a Job.
        pub job: Option<JobTemplate>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// A Prometheus query.
    pub struct PrometheusQuery {
        /// The server's URL.
        pub address: String,
        /// The query.
        pub query: String,
        /// Seconds to wait. 30 if unset.
        pub timeout: Option<i64>,
        /// Ask for the samples of a period, and not of one instant.
        pub range_query: Option<RangeQuery>,
        /// How to log in.
        pub authentication: Authentication,
        /// Accept any certificate.
        pub insecure: bool,
        /// Headers to send.
        pub headers: Vec<Header>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// A period.
    pub struct RangeQuery {
        /// An expression, such as now() - duration("5m").
        pub start: String,
        /// An expression, such as now().
        pub end: String,
        /// The time between samples, such as 1m.
        pub step: String,
    }

    /// How to log in. It has at most one key.
    pub struct Authentication {
        /// With a password.
        pub basic_auth: Option<BasicAuth>,
        /// With a token that is granted for a client's credentials.
        pub oauth2: Option<OAuth2>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// A user name and a password.
    pub struct BasicAuth {
        /// The user name.
        pub username: String,
        /// The password. Use an argument that comes from a Secret.
        pub password: String,
    }

    /// An OAuth 2 client.
    pub struct OAuth2 {
        /// Where to ask for a token.
        pub token_url: String,
        /// The client's name.
        pub client_id: String,
        /// Its password. Use an argument that comes from a Secret.
        pub client_secret: String,
        /// The scopes to ask for.
        pub scopes: Vec<String>,
    }

    /// An HTTP request.
    pub struct WebQuery {
        /// The URL.
        pub url: String,
        /// GET, POST or PUT. GET if unset.
        pub method: String,
        /// Headers to send.
        pub headers: Vec<Header>,
        /// The body.
        pub body: String,
        /// The body, as JSON.
        #[schemars(schema_with = "free_form_map")]
        pub json_body: Map<String, Value>,
        /// Seconds to wait. 10 if unset.
        pub timeout_seconds: Option<i64>,
        /// The part of the reply that is the result, such as {$.data.ok}.
        pub json_path: String,
        /// How to log in.
        pub authentication: Authentication,
        /// Accept any certificate.
        pub insecure: bool,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// An HTTP header.
    pub struct Header {
        /// Its name.
        pub key: String,
        /// Its value.
        pub value: String,
    }

    /// A Job. The measurement succeeds if it completes.
    pub struct JobTemplate {
        /// Its labels and annotations.
        #[schemars(schema_with = "free_form_map")]
        pub metadata: Map<String, Value>,
        /// Its spec.
        #[schemars(schema_with = "free_form_map")]
        pub spec: Map<String, Value>,
    }
);
