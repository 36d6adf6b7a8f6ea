//! Decides whether a commit, its tag, an artifact or a chart is signed by a trusted key.

mod cosign;
mod error;
mod git;
mod openpgp;
mod ssh;

use std::{collections::BTreeMap, time::SystemTime};

pub use cosign::{CosignKey, CosignSignature};
pub use error::{SignatureError, VerifyError};
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::git::Signed;
use crate::{
    api::{Verify, VerifyMode},
    digest::Digest,
};

/// What a source demands.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verifier {
    mode: VerifyMode,
    unsigned_charts: Vec<String>,
    /// The entries of its Secret. Each has SSH, OpenPGP or cosign public keys.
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
    cosign: Vec<CosignKey>,
}

impl Verifier {
    /// Under a range, the tag must be signed unless the spec says otherwise. Whoever can push could otherwise give any
    /// old commit the highest version.
    pub fn new(verify: &Verify, follows_range: bool, entries: BTreeMap<String, String>) -> Self {
        let mode = if verify.mode == VerifyMode::Any && follows_range { VerifyMode::Tag } else { verify.mode };
        Self { mode, unsigned_charts: verify.unsigned_charts.clone(), entries }
    }

    /// The keys of which one must have signed the source's own artifact or chart.
    pub fn cosign_keys(&self) -> Result<Vec<CosignKey>, VerifyError> {
        Some(self.keys()?.cosign).filter(|keys| !keys.is_empty()).ok_or(VerifyError::NoCosignKeys)
    }

    /// The same for a chart that the source refers to. It is empty if that needs no signature.
    pub fn keys_for_chart(&self, url: &str) -> Result<Vec<CosignKey>, VerifyError> {
        let is_below = |exempt: &String| {
            let rest = url.strip_prefix(exempt.trim_end_matches('/'));
            // A server may read a dot, also an escaped one, as a step up.
            rest.is_some_and(|rest| {
                rest.is_empty() || rest.starts_with('/') && !rest.contains("/.") && !rest.contains(['%', '\\'])
            })
        };
        Ok(if self.unsigned_charts.iter().any(is_below) { Vec::new() } else { self.keys()?.cosign })
    }

    /// Stands for what it demands of charts, if anything.
    pub fn chart_rules(&self) -> Option<Digest> {
        self.cosign_keys().ok().map(|keys| Digest::of(&json!([keys, self.unsigned_charts])))
    }

    /// Returns who signed.
    pub fn verify(&self, candidate: &Candidate<'_>, now: SystemTime) -> Result<String, VerifyError> {
        let (keys, Candidate { hash, commit, tag_name, tag }) = (self.keys()?, candidate);
        if keys.ssh.is_empty() && keys.openpgp.is_empty() {
            return Err(VerifyError::NoKeys);
        }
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
            } else if text.contains(cosign::KEY_START) {
                cosign::read_keys(entry, text).map(|found| keys.cosign.extend(found))
            } else {
                ssh::read_keys(text).map(|found| keys.ssh.extend(found))
            };
            read.ok_or_else(|| VerifyError::BadKeys(entry.clone()))?;
        }
        Ok(keys)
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
