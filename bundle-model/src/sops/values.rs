//! Encrypted `valuesFiles`.
//!
//! The hub merges values, and has no key. So it merges such a file as it is, with ciphertext for values, which keeps the
//! order of all sources. It also adds the whole file under [`CARRIED`]. The cluster decrypts that, checks its MAC, and
//! puts the plaintext in place of each ciphertext that the merge has left.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::{
    DecryptError, Decryptor,
    file::Decrypted,
    is_encrypted,
    value::{Encrypted, START},
};
use crate::{object::Lookup, yaml::Node};

/// The key of the values that maps each encrypted file's path to its base64. Helm never sees it.
pub(super) const CARRIED: &str = "ballast.dev/encrypted-files";

/// Makes the values of a file ready to be merged, if it is encrypted.
pub(crate) fn carry(path: &str, bytes: &[u8], values: &mut Map<String, Value>) {
    if is_encrypted(values) {
        values.remove("sops");
        values.values_mut().for_each(drop_comments);
        values.insert(CARRIED.into(), json!({path: BASE64_STANDARD.encode(bytes)}));
    }
}

fn drop_comments(value: &mut Value) {
    if let Value::Array(items) = value {
        items.retain(|item| !Encrypted::is_comment(item.text("")));
    }
    children(value).for_each(drop_comments);
}

fn children(value: &mut Value) -> Box<dyn Iterator<Item = &mut Value> + '_> {
    match value {
        Value::Array(items) => Box::new(items.iter_mut()),
        Value::Object(map) => Box::new(map.values_mut()),
        _ => Box::new(std::iter::empty()),
    }
}

/// Decrypts merged values in place, and returns the files that they were from. A file whose values were all overridden
/// needs no key, since it may be meant for other clusters.
pub(super) fn decrypt(
    values: &mut Map<String, Value>,
    decryptor: &Decryptor,
) -> Result<Vec<(String, Decrypted)>, (String, DecryptError)> {
    let Some(Value::Object(carried)) = values.remove(CARRIED) else { return Ok(Vec::new()) };
    let (mut open, mut encrypted) = (values.values_mut().collect::<Vec<_>>(), Vec::new());
    while let Some(value) = open.pop() {
        if value.text("").starts_with(START) { encrypted.push(value) } else { open.extend(children(value)) }
    }
    let mut files = Vec::new();
    for (path, encoded) in carried {
        let bytes = BASE64_STANDARD.decode(encoded.text("")).unwrap_or_default();
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        let in_file: BTreeSet<&str> = text.split(START).filter_map(|rest| Some(rest.split_once(']')?.0)).collect();
        let is_from_file = |value: &Value| {
            value.text("").strip_prefix(START).is_some_and(|rest| in_file.contains(rest.trim_end_matches(']')))
        };
        if !encrypted.iter().any(|value| is_from_file(value)) {
            continue;
        }
        let decrypted = decryptor.decrypt(&path, &bytes).unwrap_or(Err(DecryptError::Metadata));
        // Writing it shows whether every value is text.
        let decrypted = decrypted.and_then(|it| it.to_bytes().map(|_| it)).map_err(|error| (path.clone(), error))?;
        for value in &mut encrypted {
            if let Some(plain) = decrypted.values.get(value.text("")).map(Node::to_value) {
                **value = plain;
            }
        }
        files.push((path, decrypted));
    }
    Ok(files)
}
