//! Hashes.

pub use hex::encode as hex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex(Sha256::digest(bytes))
}

/// The first 128 bits of a SHA-256: enough to tell two objects apart, and small enough to keep one per object.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Debug)]
#[debug("{}", hex(_0))]
pub struct Digest(#[serde(with = "hex")] [u8; 16]);

impl Digest {
    /// Maps serialize in key order, so equal values have equal digests.
    pub fn of(value: &Value) -> Self {
        let hash = Sha256::digest(value.to_string());
        Self(std::array::from_fn(|index| hash[index]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails if a dependency ever turns on serde_json's `preserve_order`, which would change every stored digest.
    #[test]
    fn key_order_does_not_reach_a_digest() {
        let value: Value = serde_json::from_str(r#"{"b":1,"a":2}"#).unwrap();
        assert_eq!(format!("{:?}", Digest::of(&value)), sha256_hex(r#"{"a":2,"b":1}"#)[..32]);
    }

    #[test]
    fn a_digest_is_stored_as_32_hex_digits() {
        let (digest, stored) = (Digest::of(&Value::Null), Value::from(&sha256_hex("null")[..32]));
        assert_eq!(serde_json::to_value(digest).unwrap(), stored);
        assert_eq!(serde_json::from_value::<Digest>(stored).unwrap(), digest);
    }
}
