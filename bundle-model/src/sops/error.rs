//! Why a file cannot be decrypted. No message has any of its plaintext.

use crate::text::{clip, some_of};

/// A post-quantum recipient is nearly 2,000 characters long.
const SHOWN_OF_RECIPIENT: usize = 70;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecryptError {
    #[error("it is encrypted with SOPS for {}, and that key is missing: {}", shown(recipients), places(findings))]
    NoKey { recipients: Vec<String>, findings: Vec<String> },
    #[error("it is encrypted with SOPS for {} only, and Ballast has only age; add an age key with `sops updatekeys`", .0.join(" and "))]
    KeyType(Vec<&'static str>),
    #[error("it is encrypted with SOPS for several key groups, which Ballast does not combine")]
    KeyGroups,
    #[error("it is encrypted with SOPS, and its `sops` section is incomplete or damaged")]
    Metadata,
    #[error("it joins more than {0} files; split it")]
    TooManyParts(usize),
    #[error(
        "its MAC does not match, so it was changed without SOPS; save it again with `sops edit --ignore-mac`, or set decryption.ignoreMAC"
    )]
    Mac,
    #[error("the value of {0} cannot be decrypted, so it was moved, renamed or changed without SOPS")]
    Value(String),
    #[error("the value of {0} is not UTF-8; encrypt it as a binary file, or as base64")]
    NotText(String),
}

fn shown(recipients: &[String]) -> String {
    some_of(recipients.iter().map(|it| clip(it, SHOWN_OF_RECIPIENT)), " or ")
}

fn places(findings: &[String]) -> String {
    if findings.is_empty() {
        "a bundle with a serviceAccount must name a Secret in decryption.secretRef".into()
    } else {
        some_of(findings, "; ")
    }
}
