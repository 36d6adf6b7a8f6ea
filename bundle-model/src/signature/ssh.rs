//! SSH signatures.

use ssh_key::{HashAlg, PublicKey, SshSig};

use super::{SignatureError, git::Signed};
use crate::text::clip;

pub(super) const SIGNATURE_START: &str = "-----BEGIN SSH SIGNATURE-----";
/// A signature that the key made for another purpose does not count.
const NAMESPACE: &str = "git";
const MAX_NAME: usize = 100;

pub(super) struct TrustedKey {
    key: PublicKey,
    /// Its principal or its comment.
    name: String,
}

/// Reads the lines of a `.pub` file, or of Git's allowed signers. `None` if one is neither, or has an option that would
/// restrict its key.
pub(super) fn read_keys(text: &str) -> Option<Vec<TrustedKey>> {
    let is_option = |word: &str| word.contains(['=', '!']) || word.starts_with('@') || word.contains("cert-authority");
    let read = |line: &str| {
        if let Ok(key) = PublicKey::from_openssh(line) {
            return Some(TrustedKey { name: key.comment().to_string(), key });
        }
        let (principal, rest) = line.split_once(char::is_whitespace).filter(|(first, _)| !is_option(first))?;
        let key = rest.trim_start().trim_start_matches(r#"namespaces="git""#).trim_start();
        Some(TrustedKey { key: PublicKey::from_openssh(key).ok()?, name: principal.into() })
    };
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')).map(read).collect()
}

pub(super) fn signer_of(signed: &Signed, keys: &[TrustedKey]) -> Result<String, SignatureError> {
    let signature = SshSig::from_pem(&signed.signature).map_err(|_| SignatureError::Unreadable)?;
    let key = PublicKey::new(signature.public_key().clone(), "");
    let mut signer = format!("the SSH key {}", key.fingerprint(HashAlg::Sha256));
    let trusted = keys.iter().find(|trusted| trusted.key.key_data() == key.key_data());
    if let Some(TrustedKey { name, .. }) = trusted.filter(|it| !it.name.is_empty()) {
        signer = format!("{signer} ({})", clip(name, MAX_NAME));
    }
    match (key.verify(NAMESPACE, &signed.payload, &signature), trusted) {
        (Err(_), _) => Err(SignatureError::Mismatch(signer)),
        (Ok(()), None) => Err(SignatureError::Stranger(signer)),
        (Ok(()), Some(_)) => Ok(signer),
    }
}
