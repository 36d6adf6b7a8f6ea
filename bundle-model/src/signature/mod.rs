//! Decides whether a commit or its tag is signed by a trusted key.

mod error;
mod git;
mod openpgp;
mod ssh;

use std::{collections::BTreeMap, time::SystemTime};

pub use error::{SignatureError, VerifyError};
use serde::{Deserialize, Serialize};

use self::git::Signed;
use crate::api::{GitRepoSpec, VerifyMode};

/// What a GitRepo demands.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verifier {
    mode: VerifyMode,
    /// The entries of its Secret. Each has SSH or OpenPGP public keys.
    entries: BTreeMap<String, String>,
}

/// A commit, and the tag by which it was found.
pub struct Candidate<'a> {
    pub hash: &'a str,
    /// The object, as Git stores it.
    pub commit: &'a [u8],
    /// Empty if it was not found by a tag.
    pub tag_name: &'a str,
    /// The same for the tag, if that is annotated.
    pub tag: Option<&'a [u8]>,
}

#[derive(Default)]
struct TrustedKeys {
    ssh: Vec<ssh::TrustedKey>,
    openpgp: Vec<pgp::composed::SignedPublicKey>,
}

impl Verifier {
    /// Under a range, the tag must be signed unless the spec says otherwise. Whoever can push could otherwise give any
    /// old commit the highest version.
    pub fn new(spec: &GitRepoSpec, entries: BTreeMap<String, String>) -> Self {
        let mode = spec.verify.as_ref().map(|verify| verify.mode).unwrap_or_default();
        let follows_range = !spec.semver.is_empty() && spec.revision.is_empty();
        Self { mode: if mode == VerifyMode::Any && follows_range { VerifyMode::Tag } else { mode }, entries }
    }

    /// Returns who signed.
    pub fn verify(&self, candidate: &Candidate<'_>, now: SystemTime) -> Result<String, VerifyError> {
        let (keys, Candidate { hash, commit, tag_name, tag }) = (self.keys()?, candidate);
        let of_commit = || {
            let signer = git::of_commit(commit).and_then(|signed| keys.signer_of(&signed, now));
            signer.map_err(|cause| VerifyError::Commit { hash: (*hash).into(), cause })
        };
        let of_tag = || {
            let signer = git::of_tag(tag.unwrap_or_default(), tag_name).and_then(|signed| keys.signer_of(&signed, now));
            signer.map_err(|cause| VerifyError::Tag { name: (*tag_name).into(), cause })
        };
        match self.mode {
            VerifyMode::Head => of_commit(),
            VerifyMode::Any if tag_name.is_empty() => of_commit(),
            _ if tag_name.is_empty() => Err(VerifyError::NoTag),
            VerifyMode::Any => {
                of_tag().or_else(|tag| of_commit().map_err(|commit| VerifyError::Neither([tag, commit].into())))
            }
            VerifyMode::Tag => of_tag(),
            VerifyMode::TagAndHead => of_commit().and(of_tag()),
        }
    }

    fn keys(&self) -> Result<TrustedKeys, VerifyError> {
        let mut keys = TrustedKeys::default();
        for (entry, text) in &self.entries {
            let text = text.trim_start_matches('\u{feff}');
            let read = if text.contains(openpgp::KEY_START) {
                openpgp::read_keys(text).map(|found| keys.openpgp.extend(found))
            } else {
                ssh::read_keys(text).map(|found| keys.ssh.extend(found))
            };
            read.ok_or_else(|| VerifyError::BadKeys(entry.clone()))?;
        }
        if keys.ssh.is_empty() && keys.openpgp.is_empty() { Err(VerifyError::NoKeys) } else { Ok(keys) }
    }
}

impl TrustedKeys {
    fn signer_of(&self, signed: &Signed, now: SystemTime) -> Result<String, SignatureError> {
        match &signed.signature {
            text if text.starts_with(ssh::SIGNATURE_START) => ssh::signer_of(signed, &self.ssh),
            text if text.starts_with(openpgp::SIGNATURE_START) => openpgp::signer_of(signed, &self.openpgp, now),
            _ => Err(SignatureError::Unreadable),
        }
    }
}
