//! Signatures that cosign has made with a key, in both of its formats. No transparency log is asked.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls_pki_types::{SubjectPublicKeyInfoDer, alg_id, pem::PemObject};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use webpki::{RawPublicKeyEntity, ring};

use super::SignatureError;
use crate::{object::Lookup, oci::Descriptor, text::clip};

pub(super) const KEY_START: &str = "-----BEGIN PUBLIC KEY-----";
/// The same key may sign an SBOM or a scan report of an artifact, and that does not vouch for it.
const PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
const STATEMENT: &str = "application/vnd.in-toto+json";
const SIMPLE_SIGNING: &str = "cosign container image signature";
const KEYLESS: &str = "a keyless certificate";
/// In the DER of a short key, after the headers of two sequences.
const ALGORITHM_OFFSET: usize = 4;
/// Longer than a key's fingerprint.
const MAX_HINT: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CosignKey {
    /// The entry of the Secret that has it.
    name: String,
    der: Vec<u8>,
}

/// `None` if one of them is damaged, or is for Ed25519. cosign signs with a variant of that which ring lacks.
pub(super) fn read_keys(entry: &str, text: &str) -> Option<Vec<CosignKey>> {
    let key = |der: SubjectPublicKeyInfoDer<'_>| {
        RawPublicKeyEntity::try_from(&der).ok()?;
        let algorithm = der.get(ALGORITHM_OFFSET..)?;
        (!algorithm.starts_with(&alg_id::ED25519)).then(|| CosignKey { name: entry.into(), der: der.to_vec() })
    };
    let keys: Vec<_> =
        SubjectPublicKeyInfoDer::pem_slice_iter(text.as_bytes()).map(|it| key(it.ok()?)).collect::<Option<_>>()?;
    Some(keys).filter(|keys| !keys.is_empty())
}

impl CosignKey {
    fn has_signed(&self, signature: &CosignSignature) -> bool {
        let algorithms = [
            ring::ECDSA_P256_SHA256,
            ring::ECDSA_P384_SHA256,
            ring::ECDSA_P384_SHA384,
            ring::RSA_PKCS1_2048_8192_SHA256,
        ];
        RawPublicKeyEntity::try_from(&self.der.as_slice().into()).is_ok_and(|key| {
            algorithms.into_iter().any(|it| key.verify_signature(it, &signature.message, &signature.bytes).is_ok())
        })
    }

    /// By the fingerprint that cosign puts in a signature.
    fn describe(&self) -> String {
        format!("the cosign key {} ({})", BASE64_STANDARD.encode(Sha256::digest(&self.der)), self.name)
    }
}

/// A signature that has yet to be checked.
pub struct CosignSignature {
    bytes: Vec<u8>,
    message: Vec<u8>,
    /// The hex digits of each digest that the message vouches for.
    subjects: Vec<String>,
    /// Whom it claims to be by.
    signer: String,
}

impl CosignSignature {
    /// The start of the media type of the newer format, the default of cosign 3.
    pub const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";

    /// Reads a layer of either format. `None` if it is something else, such as an attestation.
    pub fn of(layer: &Descriptor, content: &[u8]) -> Option<Self> {
        let document: Value = serde_json::from_slice(content).ok()?;
        if layer.media_type.starts_with(Self::BUNDLE) {
            return Self::of_bundle(&document);
        }
        let subject = document.text("/critical/image/docker-manifest-digest").strip_prefix("sha256:")?;
        let is_keyless = layer.annotations.get("dev.sigstore.cosign/certificate").is_some_and(|it| !it.is_empty());
        (document.text("/critical/type") == SIMPLE_SIGNING).then_some(Self {
            bytes: BASE64_STANDARD.decode(layer.annotations.get("dev.cosignproject.cosign/signature")?).ok()?,
            message: content.into(),
            subjects: vec![subject.into()],
            signer: if is_keyless { KEYLESS } else { "a cosign key that it does not name" }.into(),
        })
    }

    fn of_bundle(bundle: &Value) -> Option<Self> {
        let payload = BASE64_STANDARD.decode(bundle.text("/dsseEnvelope/payload")).ok()?;
        let statement: Value = serde_json::from_slice(&payload).ok()?;
        // DSSE's encoding of what is signed.
        let header = format!("DSSEv1 {} {STATEMENT} {} ", STATEMENT.len(), payload.len());
        (statement.text("/predicateType") == PREDICATE).then_some(Self {
            bytes: BASE64_STANDARD.decode(bundle.text("/dsseEnvelope/signatures/0/sig")).ok()?,
            message: [header.as_bytes(), &payload].concat(),
            subjects: statement.items("/subject").iter().map(|subject| subject.text("/digest/sha256").into()).collect(),
            signer: match bundle.text("/verificationMaterial/publicKey/hint") {
                "" => KEYLESS.into(),
                hint => format!("the cosign key {}", clip(hint, MAX_HINT)),
            },
        })
    }

    /// Returns who signed the manifest whose digest has these hex digits.
    pub fn signer_among(signatures: &[Self], digest: &str, keys: &[CosignKey]) -> Result<String, SignatureError> {
        let mut refusal = SignatureError::Unsigned;
        for signature in signatures {
            let is_about_it = signature.subjects.iter().any(|subject| subject == digest);
            refusal = match keys.iter().find(|key| key.has_signed(signature)) {
                Some(key) if is_about_it => return Ok(key.describe()),
                Some(key) => SignatureError::Mismatch(key.describe()),
                None if refusal == SignatureError::Unsigned => SignatureError::Stranger(signature.signer.clone()),
                None => refusal,
            };
        }
        Err(refusal)
    }
}
