//! Reads `.gitmodules` with Git's own rules for quotes, comments and case.

use std::{fs, path::Path};

use git2::Config;

/// The URL of the submodule at `path`. libgit2 reads only from disk, so the file is written to `scratch` first.
pub fn url_of(gitmodules: &[u8], path: &str, scratch: &Path) -> Result<String, &'static str> {
    // Git ignores an include here, but libgit2 would follow it to the agent's own files.
    if gitmodules.to_ascii_lowercase().windows(8).any(|window| window == b"[include") {
        return Err(".gitmodules may not include another file");
    }
    let file = scratch.join("gitmodules");
    fs::write(&file, gitmodules).map_err(|_| "cannot write .gitmodules to disk")?;
    let config = Config::open(&file).map_err(|_| ".gitmodules is not a valid Git configuration")?;
    find_url(&config, path).ok_or(".gitmodules gives no URL for it")
}

fn find_url(config: &Config, path: &str) -> Option<String> {
    let mut paths = config.entries(Some(r"^submodule\..*\.path$")).ok()?;
    loop {
        let entry = paths.next()?.ok()?;
        if entry.has_value() && entry.value_bytes() == path.as_bytes() {
            return config.get_string(&format!("{}url", entry.name().ok()?.strip_suffix("path")?)).ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::url_of;

    fn url(gitmodules: &str) -> Result<String, &'static str> {
        url_of(gitmodules.as_bytes(), "lib", tempfile::tempdir().unwrap().path())
    }

    #[test]
    fn comments_quotes_and_case_are_read_as_git_reads_them() {
        for gitmodules in [
            "[submodule \"x\"] # ours\n\tpath = lib ; vendored\n\turl = ../lib.git # a mirror\n",
            "\u{feff}[Submodule \"a.b\"]\r\nURL = \"../lib\".git\r\nPath = \"lib\"\r\n",
            "[submodule \"y\"]\npath\nurl = ../y\n[submodule \"x\"]\npath = lib\nurl = ../lib.git\n# url = ../old",
        ] {
            assert_eq!(url(gitmodules).as_deref(), Ok("../lib.git"), "{gitmodules}");
        }
        for gitmodules in ["", "[submodule", "[submodule \"x\"]\npath = lib"] {
            assert!(url(gitmodules).is_err(), "{gitmodules}");
        }
    }

    #[test]
    fn no_other_file_is_included() {
        let other = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&other, "[submodule \"x\"]\npath = lib\nurl = ../private").unwrap();
        for section in ["[include]", "[InClUdE]", "[a][include]", "[ include]", "[\ninclude]", "[in\\\nclude]"] {
            assert!(url(&format!("{section}\npath = {}", other.path().display())).is_err(), "{section}");
        }
    }
}
