//! Names, derived exactly as Fleet derives them, so that a migration renames nothing.

use itertools::Itertools;
use md5::{Digest as _, Md5};
use sha1::Sha1;

use crate::digest::{hex, sha256_hex};

pub const MAX_RELEASE_NAME: usize = 53;
const MAX_LABEL: usize = 63;

/// The name of the bundle at a path such as `repo/apps/web`, and the default release name of a bundle.
pub fn release_name(path: &str) -> String {
    let md5 = |text: &str, digits: usize| hex(Md5::digest(text))[..digits].to_owned();
    let mut name = path.replace('/', "-");
    if !name.chars().all(|c| is_label_char(c) || c == '-') {
        name = format!("{name}-{}", md5(&name, 8));
    }
    let name = name.to_lowercase().split(|c| !is_label_char(c)).filter(|part| !part.is_empty()).join("-");
    match name.len() {
        0 => md5(path, 24),
        1..=MAX_RELEASE_NAME => name,
        _ => format!("{}-{}", name[..47].trim_end_matches('-'), md5(&name, 5)),
    }
}

/// The namespace that holds a Cluster's BundleDeployments.
pub fn cluster_namespace(namespace: &str, name: &str) -> String {
    let hash = sha256_hex(format!("{namespace}::{name}"));
    shorten(format!("cluster-{namespace}-{}-{}", name.replace('.', "-"), &hash[..12]))
}

/// The value of Fleet's annotation on a bundle's objects.
pub fn set_id(bundle: &str) -> String {
    shorten(format!("default-{bundle}"))
}

/// The value of Fleet's label on a bundle's objects.
pub fn set_hash(bundle: &str) -> String {
    hex(Sha1::digest(set_id(bundle)))
}

fn shorten(name: String) -> String {
    if name.len() <= MAX_LABEL {
        return name;
    }
    let hash = sha256_hex(&name);
    let kept = if name.chars().nth(56).is_some_and(is_label_char) { 57 } else { 56 };
    format!("{}-{}", name.chars().take(kept).collect::<String>(), &hash[..62 - kept])
}

fn is_label_char(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

/// Whether this may name a namespace.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= MAX_LABEL && is_spelled_as_label(name)
}

fn is_spelled_as_label(name: &str) -> bool {
    name.starts_with(is_label_char)
        && name.ends_with(is_label_char)
        && name.chars().all(|c| is_label_char(c) || c == '-')
}

/// Whether this may name an API group, or most objects. Kubernetes limits only its whole length.
pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_spelled_as_label)
}

/// Whether this may be both an object's name and a label's value, as the name of a bundle must be.
pub fn is_short_name(name: &str) -> bool {
    name.len() <= MAX_LABEL && is_dns_subdomain(name)
}

/// A name such as the API server makes from a `generateName`, with a suffix that depends only on the seed.
pub fn generated(prefix: &str, seed: &str) -> String {
    format!("{prefix:.58}{:.5}", crate::digest::sha256_hex(seed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_fleets() {
        assert_eq!(release_name("repo"), "repo");
        assert_eq!(release_name("repo/apps/web"), "repo-apps-web");
        assert_eq!(release_name("repo/charts/v1.2"), "repo-charts-v1-2-c77ec57d");
        assert_eq!(cluster_namespace("fleet-local", "local"), "cluster-fleet-local-local-1a3d67d0a899");
        assert_eq!(set_hash("demo"), "cc00535cb9281bbe5436ddcc7decb80e116c2ac2");
    }

    #[test]
    fn any_path_gives_a_valid_and_distinct_name() {
        let long = "a".repeat(46);
        let paths = ["r/Ünï cödé", "r/a b", "r/a_b", "---", &format!("{long}/bbbbbbbb"), &format!("{long}/bbbbbbbc")];
        let names = paths.map(release_name);
        assert!(names.iter().all(|name| is_dns_label(name) && name.len() <= MAX_RELEASE_NAME), "{names:?}");
        assert!(names.iter().all_unique());
        assert_eq!(cluster_namespace("fleet-local", &long).len(), MAX_LABEL);
    }
}
