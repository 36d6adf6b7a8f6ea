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
        /// Headers to send.
        pub headers: Vec<Header>,
        #[serde(flatten)]
        pub other: Unsupported,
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
