//! A user name and password, which never print.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, derive_more::Debug)]
#[debug("Login(***)")]
pub struct Login {
    pub username: String,
    pub password: String,
}

impl Login {
    /// A token on its own is sent as the user name.
    pub fn new(username: String, password: String) -> Option<Self> {
        match (username.is_empty(), password.is_empty()) {
            (true, true) => None,
            (true, false) => Some(Self { username: password, password: username }),
            (false, _) => Some(Self { username, password }),
        }
    }

    pub fn basic(&self) -> String {
        BASE64_STANDARD.encode(format!("{}:{}", self.username, self.password))
    }
}
