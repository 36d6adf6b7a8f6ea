//! Reads the credentials that flags name, from files and from standard input.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use super::OperationError;

/// A Secret holds no more.
const MAX_BYTES: u64 = 1 << 20;

/// The content of the file that a flag names, if it was given.
pub fn read_file(file: Option<&Path>) -> Result<Option<String>, OperationError> {
    let Some(file) = file else { return Ok(None) };
    let content = File::open(file).and_then(|opened| io::read_to_string(opened.take(MAX_BYTES)));
    content.map(Some).map_err(|error| OperationError::File(file.into(), error.to_string()))
}

/// The certificates of `--ca-file`. They are empty if it was not given.
pub fn read_authorities(file: Option<&Path>) -> Result<String, OperationError> {
    let authorities = read_file(file)?.unwrap_or_default();
    match file.filter(|_| !authorities.contains("BEGIN CERTIFICATE")) {
        Some(file) => Err(OperationError::File(file.into(), "it has no certificate in PEM".into())),
        None => Ok(authorities),
    }
}

/// The password of `--password-stdin`, without the line's end.
pub fn read_password() -> Result<String, OperationError> {
    match io::read_to_string(io::stdin().take(MAX_BYTES))?.trim_end() {
        "" => Err(OperationError::failed("standard input gave no password", "Pipe it in, or redirect a file.")),
        password => Ok(password.into()),
    }
}
