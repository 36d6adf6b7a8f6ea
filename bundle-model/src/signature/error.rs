//! Why a commit, an artifact or a chart is not trusted.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum VerifyError {
    #[error("commit {hash:.7} {cause}")]
    Commit { hash: String, cause: SignatureError },
    #[error("the tag {name} {cause}")]
    Tag { name: String, cause: SignatureError },
    #[error("{name} {cause}")]
    Artifact { name: String, cause: SignatureError },
    #[error(
        "only a chart in an OCI registry can have a cosign signature; to take it with none, list its URL in spec.verify.unsignedCharts"
    )]
    NotInRegistry,
    #[error("the tag {tag} is on version {version} of the chart")]
    Retagged { tag: String, version: String },
    #[error("{}, and {}", .0[0], .0[1])]
    Neither(Box<[Self; 2]>),
    #[error("spec.verify.mode asks for a signed tag, and neither spec.semver nor spec.revision leads to one")]
    NoTag,
    #[error(
        "{0} in the Secret of spec.verify must have SSH public keys, one on each line, armored OpenPGP public keys, or cosign public keys for ECDSA or RSA"
    )]
    BadKeys(String),
    #[error(
        "the Secret of spec.verify has no key as text for commits; give an SSH key, or an OpenPGP key exported with --armor"
    )]
    NoKeys,
    #[error("the Secret of spec.verify has no cosign public key")]
    NoCosignKeys,
}

/// Each follows the name of a commit, a tag or an artifact. A string is a key.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureError {
    #[error("is not signed")]
    Unsigned,
    #[error("has a signature that is damaged, or is neither SSH nor OpenPGP")]
    Unreadable,
    #[error("was made under another name")]
    Renamed,
    #[error("is signed by {0}, which is not among the trusted keys")]
    Stranger(String),
    #[error("has a signature by {0} that does not match it")]
    Mismatch(String),
    #[error("is signed by {0} with a hash weaker than SHA-256")]
    WeakHash(String),
    #[error("is signed by {0}, which is revoked")]
    Revoked(String),
    #[error("is signed by {0}, and that key or signature has expired")]
    Expired(String),
    #[error("is signed by {0}, which is not a key for signing")]
    NotForSigning(String),
}
