//! The providers that a metric can measure with.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{Unsupported, free_form_map};

api_structs!(
    /// How to measure. It has exactly one key.
    pub struct Provider {
        /// By a Prometheus query.
        pub prometheus: Option<PrometheusQuery>,
        /// By an HTTP request.
        pub web: Option<WebQuery>,
        /// By a Datadog query.
        pub datadog: Option<DatadogQuery>,
        /// By an NRQL query.
        pub new_relic: Option<NewRelicQuery>,
        /// By a Graphite query.
        pub graphite: Option<GraphiteQuery>,
        /// By a query in InfluxDB's language Flux.
        pub influxdb: Option<InfluxQuery>,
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

    /// A Datadog query.
    pub struct DatadogQuery {
        /// v1 or v2. v1 if unset.
        pub api_version: String,
        /// How far back to look. 5m if unset.
        pub interval: String,
        /// The query.
        pub query: String,
        /// Or, in v2, several by name.
        pub queries: BTreeMap<String, String>,
        /// In v2: how to combine those.
        pub formula: String,
        /// In v2: how to reduce each series to a number. last if unset.
        pub aggregator: String,
        /// How long to wait. 10s if unset.
        pub request_timeout: String,
        /// The Secret with api-key, app-key and address.
        pub secret_ref: DatadogSecret,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// Names a Secret.
    pub struct DatadogSecret {
        /// Its name. datadog if unset.
        pub name: String,
        /// It is in the run's namespace, and not the agent's.
        pub namespaced: bool,
    }

    /// An NRQL query.
    pub struct NewRelicQuery {
        /// The query.
        pub query: String,
        /// The Secret in the agent's namespace with personal-api-key, account-id and region. newrelic if unset.
        pub profile: String,
        /// Seconds that the query may take. 5 if unset.
        pub timeout: Option<i64>,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// A Graphite query.
    pub struct GraphiteQuery {
        /// The server's URL.
        pub address: String,
        /// The parameters of /render, such as target=errors&from=-5min. White space is dropped.
        pub query: String,
        #[serde(flatten)]
        pub other: Unsupported,
    }

    /// A query in InfluxDB's language Flux.
    pub struct InfluxQuery {
        /// The query.
        pub query: String,
        /// The Secret in the agent's namespace with address, authToken and org. influxdb if unset.
        pub profile: String,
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
