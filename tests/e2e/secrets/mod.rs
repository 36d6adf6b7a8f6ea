//! Files that the real `sops` has encrypted.

mod commands;
mod deploying;
mod formats;
mod hub;

use age::{
    pq,
    secrecy::{ExposeSecret, SecretString},
    x25519,
};
use ballast_harness::Run;
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::fixtures::*;

pub const PASSWORD: &str = "Tr0ub4dor-horse";
/// As Flux's guide has it, so that an object's kind and name stay readable.
pub const ONLY_DATA: &str = "--encrypted-regex ^(data|stringData)$";

pub struct AgeKey {
    pub public: String,
    /// As `age-keygen` writes it.
    pub file: String,
}

impl AgeKey {
    #[expect(deprecated, reason = "it is the type that age-keygen makes by default")]
    pub fn new() -> Self {
        let identity = x25519::Identity::generate();
        Self::of(identity.to_public().to_string(), &identity.to_string())
    }

    pub fn post_quantum() -> Self {
        let identity = pq::Identity::generate();
        Self::of(identity.to_public().to_string(), &identity.to_string())
    }

    fn of(public: String, secret: &SecretString) -> Self {
        Self { file: format!("# public key: {public}\n{}\n", secret.expose_secret()), public }
    }

    /// `name` tells `sops` the format. A later `--age` among the flags replaces this key.
    pub fn encrypt(&self, world: &World, name: &str, content: impl AsRef<[u8]>, flags: &str) -> Result<String> {
        let file = world.sandbox.write(&format!("plain/{name}"), content)?;
        Ok(world.run("sops", &format!("--encrypt --age {} {flags} {}", self.public, file.display()))? + "\n")
    }

    /// Creates or replaces a Secret with only this key.
    pub fn install(&self, world: &World, namespace: &str, name: &str) -> Result<()> {
        let (metadata, data) = (json!({"name": name, "namespace": namespace}), BASE64_STANDARD.encode(&self.file));
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"age.agekey": data}});
        world.apply(&secret.to_string())
    }

    pub fn cli(&self, world: &World, line: &str) -> Result<Run> {
        Run::of(world.cli_command(line).env("SOPS_AGE_KEY", &self.file))
    }
}

pub fn secret(name: &str, password: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\nmetadata:\n  name: {name}\nstringData:\n  password: {password}\n")
}

pub fn await_entry(world: &World, secret: &str, key: &str, value: impl AsRef<[u8]>) -> Result<()> {
    world.await_field(&format!("secret/{secret}"), &format!("/data/{key}"), BASE64_STANDARD.encode(value))
}

/// Fails if the text has the password as it is, in capitals or as base64.
pub fn assert_hidden(text: &str) {
    for form in [PASSWORD.into(), PASSWORD.to_uppercase(), PASSWORD.to_lowercase(), BASE64_STANDARD.encode(PASSWORD)] {
        assert!(!text.contains(&form), "{form} is in {text}");
    }
}
