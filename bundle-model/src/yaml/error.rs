//! Why a file cannot be read, and the limits that it may exceed.

/// The memory that the documents held together may take.
pub(super) const MAX_BYTES: usize = 256 << 20;
/// Below the 128 levels at which serde_json stops reading, with room for the wrappers of a stored render.
pub(super) const MAX_DEPTH: usize = 110;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {problem}")]
pub struct YamlError {
    pub line: usize,
    pub problem: Problem,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("invalid YAML: {0}")]
    Syntax(String),
    #[error("the text is neither UTF-8 nor UTF-16 with a byte order mark")]
    Encoding,
    #[error("infinity and NaN cannot be written in JSON; quote the value if it is text")]
    NotFinite,
    #[error("the value does not fit its tag")]
    Tag,
    #[error("a key must be a string, number or boolean")]
    Key,
    #[error("a merge key (<<) needs a mapping or a list of mappings")]
    Merge,
    #[error("an alias refers to the node that contains it")]
    Cycle,
    #[error("the document is nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("aliases expand to more than {mebibytes} MiB, the limit for this much text")]
    TooManyAliases { mebibytes: usize },
    #[error("the documents up to here would take more than {} MiB of memory; split the bundle", MAX_BYTES >> 20)]
    TooLarge,
    #[error("values must be a mapping")]
    NotValues,
    #[error("it is encrypted with SOPS, and Ballast decrypts only a bundle's own files")]
    Encrypted,
}
