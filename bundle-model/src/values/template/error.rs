//! Why a template fails, and the limit on its output.

/// The bytes that all templates of one bundle may produce for one cluster, intermediate results included.
pub const MAX_BYTES: usize = 8 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("the template is not valid: {0}")]
    Syntax(&'static str),
    #[error("there is no key {0:?}; use get or dig for one that may be absent")]
    MissingKey(String),
    #[error("the variable ${0} is not defined")]
    UnknownVariable(String),
    #[error(
        "the function {0:?} is not supported; if this is no template, write ${{`${{`}} for ${{, or set helm.disablePreProcess"
    )]
    UnknownFunction(String),
    #[error("{0} was given arguments of the wrong number, type or form")]
    Arguments(String),
    #[error("{0}")]
    Failed(String),
    #[error("the templates produce more than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("what the template gives is not one YAML value; pipe it to quote or toJson")]
    NotYaml,
}

pub(super) type Result<T> = std::result::Result<T, TemplateError>;
