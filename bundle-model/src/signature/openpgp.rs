//! OpenPGP signatures. The library checks each signature by itself; whether a key may sign is decided here.

use std::time::{Duration, SystemTime};

use pgp::{
    composed::{Deserializable, DetachedSignature, SignedPublicKey, SignedPublicSubKey},
    crypto::hash::HashAlgorithm,
    packet::{Signature, SignatureType},
    types::{ExpirationDuration, KeyDetails, Tag, Timestamp},
};

use super::{SignatureError, git::Signed};
use crate::text::clip;

pub(super) const KEY_START: &str = "-----BEGIN PGP PUBLIC KEY BLOCK-----";
pub(super) const SIGNATURE_START: &str = "-----BEGIN PGP SIGNATURE-----";
const STRONG_HASHES: [HashAlgorithm; 5] = {
    use HashAlgorithm::{Sha3_256, Sha3_512, Sha256, Sha384, Sha512};
    [Sha256, Sha384, Sha512, Sha3_256, Sha3_512]
};
const MAX_NAME: usize = 100;

/// The text may have several blocks, and each several keys.
pub(super) fn read_keys(text: &str) -> Option<Vec<SignedPublicKey>> {
    let mut keys = Vec::new();
    for block in text.split(KEY_START).skip(1) {
        for key in SignedPublicKey::from_string_many(&format!("{KEY_START}{block}")).ok()?.0 {
            keys.push(key.ok()?);
        }
    }
    Some(keys)
}

pub(super) fn signer_of(signed: &Signed, keys: &[SignedPublicKey], now: SystemTime) -> Result<String, SignatureError> {
    let (DetachedSignature { signature }, _) =
        DetachedSignature::from_string(&signed.signature).map_err(|_| SignatureError::Unreadable)?;
    let payload = signed.payload.as_slice();
    // The same key may be there twice, and only the newer copy be revoked.
    let mut verdicts = Vec::new();
    for key in keys {
        let subkey = key.public_subkeys.iter().find(|subkey| is_issuer(&signature, &subkey.key));
        let is_genuine = match subkey {
            Some(subkey) => signature.verify(&subkey.key, payload).is_ok(),
            None if is_issuer(&signature, &key.primary_key) => signature.verify(&key.primary_key, payload).is_ok(),
            None => continue,
        };
        let signer = name_of(key);
        verdicts.push(if !is_genuine {
            Err(SignatureError::Mismatch(signer))
        } else if !signature.hash_alg().is_some_and(|hash| STRONG_HASHES.contains(&hash)) {
            Err(SignatureError::WeakHash(signer))
        } else if is_revoked(key, subkey) {
            return Err(SignatureError::Revoked(signer));
        } else {
            judge(key, subkey, &signature, now)
        });
    }
    let stranger = || Err(SignatureError::Stranger(claimed_signer(&signature)));
    verdicts.into_iter().max_by_key(Result::is_ok).unwrap_or_else(stranger)
}

fn is_issuer(signature: &Signature, key: &impl KeyDetails) -> bool {
    signature.issuer_fingerprint().contains(&&key.fingerprint())
        || signature.issuer_key_id().contains(&&key.legacy_key_id())
}

fn is_revoked(key: &SignedPublicKey, subkey: Option<&SignedPublicSubKey>) -> bool {
    let revokes_subkey = |it: &Signature| it.typ() == Some(SignatureType::SubkeyRevocation);
    !key.details.revocation_signatures.is_empty() || subkey.is_some_and(|it| it.signatures.iter().any(revokes_subkey))
}

/// Expiry goes by the present, since whoever has an expired key can backdate a signature.
fn judge(
    key: &SignedPublicKey,
    subkey: Option<&SignedPublicSubKey>,
    signature: &Signature,
    now: SystemTime,
) -> Result<String, SignatureError> {
    let has_ended = |start: Timestamp, lifetime: Option<ExpirationDuration>| {
        let seconds = lifetime.and_then(ExpirationDuration::as_secs);
        seconds.is_some_and(|seconds| SystemTime::from(start) + Duration::from_secs(seconds.into()) <= now)
    };
    let not_for_signing = || SignatureError::NotForSigning(name_of(key));
    let own = self_signature(key).ok_or_else(not_for_signing)?;
    let (binding, created) = match subkey {
        Some(subkey) => (binding_of(key, subkey).ok_or_else(not_for_signing)?, subkey.key.created_at()),
        None => (own, key.primary_key.created_at()),
    };
    if !binding.key_flags().sign() {
        return Err(not_for_signing());
    }
    let is_expired = has_ended(key.primary_key.created_at(), own.key_expiration_time())
        || has_ended(created, binding.key_expiration_time())
        || signature.created().is_some_and(|created| has_ended(created, signature.signature_expiration_time()));
    if is_expired { Err(SignatureError::Expired(name_of(key))) } else { Ok(name_of(key)) }
}

/// The key's newest statement about itself, which has its flags and its expiry.
fn self_signature(key: &SignedPublicKey) -> Option<&Signature> {
    let (primary, details) = (&key.primary_key, &key.details);
    let on_users = details.users.iter().flat_map(|user| {
        let positive = user.signatures.iter().filter(|it| it.typ() != Some(SignatureType::CertRevocation));
        positive.filter(|it| it.verify_certification(primary, Tag::UserId, &user.id).is_ok())
    });
    let direct = details.direct_signatures.iter().filter(|it| it.verify_key(primary).is_ok());
    let with_flags = on_users.chain(direct).filter(|it| it.key_flags().certify() || it.key_flags().sign());
    with_flags.max_by_key(|it| it.created().map(Timestamp::as_secs))
}

/// The newest signature by which a key and its subkey acknowledge each other.
fn binding_of<'a>(key: &SignedPublicKey, subkey: &'a SignedPublicSubKey) -> Option<&'a Signature> {
    let (primary, own) = (&key.primary_key, &subkey.key);
    let bindings = subkey.signatures.iter().filter(|it| it.verify_subkey_binding(primary, own).is_ok());
    let newest = bindings.max_by_key(|it| it.created().map(Timestamp::as_secs))?;
    newest.embedded_signature()?.verify_primary_key_binding(own, primary).ok().map(|()| newest)
}

fn name_of(key: &SignedPublicKey) -> String {
    let user = key.details.users.iter().find_map(|user| user.id.as_str());
    let user = user.map(|user| format!(" ({})", clip(user, MAX_NAME))).unwrap_or_default();
    format!("the OpenPGP key {:X}{user}", key.fingerprint())
}

/// Without the key, this is only what the signature says.
fn claimed_signer(signature: &Signature) -> String {
    let by_id = || signature.issuer_key_id().first().map(hex::encode_upper).unwrap_or_default();
    format!("the OpenPGP key {}", signature.issuer_fingerprint().first().map_or_else(by_id, hex::encode_upper))
}
