//! Splits a Git object into its signature and what that signs.

use super::SignatureError;

pub(super) struct Signed {
    pub signature: String,
    pub payload: Vec<u8>,
}

fn lines(object: &[u8]) -> impl Iterator<Item = &[u8]> {
    object.split_inclusive(|byte| *byte == b'\n')
}

/// The signature is the header `gpgsig`, whose further lines start with a space.
pub(super) fn of_commit(object: &[u8]) -> Result<Signed, SignatureError> {
    let (mut signature, mut payload) = (Vec::new(), Vec::new());
    let (mut is_in_headers, mut is_in_signature) = (true, false);
    for line in lines(object) {
        is_in_headers &= line != b"\n";
        let lead: &[u8] = if is_in_signature { b" " } else { b"gpgsig " };
        let part = line.strip_prefix(lead).filter(|_| is_in_headers && (is_in_signature || signature.is_empty()));
        is_in_signature = part.is_some();
        match part {
            Some(part) => signature.extend_from_slice(part),
            None => payload.extend_from_slice(line),
        }
    }
    signed(&signature, payload)
}

/// The signature ends the message. The tag must have been made under `name`, or whoever can push could give an old
/// release a higher version.
pub(super) fn of_tag(object: &[u8], name: &str) -> Result<Signed, SignatureError> {
    let all: Vec<&[u8]> = lines(object).collect();
    let start = all.iter().rposition(|line| line.starts_with(b"-----BEGIN ")).ok_or(SignatureError::Unsigned)?;
    let (payload, signature) = all.split_at(start);
    if payload.get(2) != Some(&format!("tag {name}\n").as_bytes()) {
        return Err(SignatureError::Renamed);
    }
    signed(&signature.concat(), payload.concat())
}

fn signed(signature: &[u8], payload: Vec<u8>) -> Result<Signed, SignatureError> {
    if signature.is_empty() {
        return Err(SignatureError::Unsigned);
    }
    Ok(Signed { signature: String::from_utf8_lossy(signature).into(), payload })
}
