//! One encrypted value: `ENC[AES256_GCM,data:…,iv:…,tag:…,type:…]`.

use aes_gcm::{
    AesGcm, KeyInit,
    aead::{Aead, Payload, consts::U32},
    aes::Aes256,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use serde_json::Value;

use crate::yaml::Node;

pub(super) const START: &str = "ENC[AES256_GCM,data:";
/// It is valid as base64, as a name and as a label.
pub(super) const STAND_IN: &str = "notdecrypted";

pub(super) struct Encrypted {
    /// The data, and then its tag.
    sealed: Vec<u8>,
    iv: Vec<u8>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Text,
    Integer,
    Float,
    Boolean,
    Time,
    Comment,
}

impl Encrypted {
    pub fn parse(text: &str) -> Option<Self> {
        let (data, iv, tag, kind) = text.strip_prefix(START)?.strip_suffix(']')?.split(',').collect_tuple()?;
        let decode = |part: &str| BASE64_STANDARD.decode(part).ok();
        let kind = match kind.strip_prefix("type:")? {
            "str" | "bytes" => Kind::Text,
            "int" => Kind::Integer,
            "float" => Kind::Float,
            "bool" => Kind::Boolean,
            "time" => Kind::Time,
            "comment" => Kind::Comment,
            _ => return None,
        };
        let sealed = [decode(data)?, decode(tag.strip_prefix("tag:")?)?].concat();
        Some(Self { sealed, iv: decode(iv.strip_prefix("iv:")?)?, kind })
    }

    /// SOPS stores a comment in a list as an item of that list.
    pub fn is_comment(text: &str) -> bool {
        Self::parse(text).is_some_and(|it| it.kind == Kind::Comment)
    }

    /// `context` is the path of the value, which ties it to its place.
    pub fn decrypt(&self, key: &[u8; 32], context: &str) -> Option<Vec<u8>> {
        let payload = Payload { msg: &self.sealed, aad: context.as_bytes() };
        AesGcm::<Aes256, U32>::new(key.into()).decrypt(self.iv.as_slice().try_into().ok()?, payload).ok()
    }

    /// The plaintext with its type. SOPS authenticates only the text, and not the type that stands beside it.
    pub fn typed(&self, plaintext: Vec<u8>) -> Option<Node> {
        let text = String::from_utf8_lossy(&plaintext);
        Some(match self.kind {
            Kind::Integer => Node::Scalar(text.parse::<i64>().ok()?.into()),
            // Go writes a whole float without a fraction, so it is then read as an integer.
            Kind::Float => Node::Scalar(Value::Number(text.parse().ok()?)),
            Kind::Boolean => Node::Scalar(text.to_lowercase().parse::<bool>().ok()?.into()),
            Kind::Text | Kind::Time | Kind::Comment => Node::Bytes(plaintext),
        })
    }

    /// A value of the same type, for a check that has no key.
    pub fn stand_in(&self) -> Node {
        Node::Scalar(match self.kind {
            Kind::Integer | Kind::Float => 1.into(),
            Kind::Boolean => false.into(),
            Kind::Time => "1970-01-01T00:00:00Z".into(),
            Kind::Text | Kind::Comment => STAND_IN.into(),
        })
    }
}
