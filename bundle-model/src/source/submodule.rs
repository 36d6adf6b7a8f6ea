//! `.gitmodules`.

use super::{Reference, Remote, address::Address};

impl Remote {
    /// The remote of the submodule at a path of this repository. It is never one on the agent's disk.
    pub fn submodule(&self, gitmodules: &[u8], path: &str, commit: &str) -> Result<Self, &'static str> {
        let text = encoding_rs::UTF_8.decode(gitmodules).0;
        let mut sections = text.split("[submodule");
        let url =
            sections.find_map(|section| setting(section, "url").filter(|_| setting(section, "path") == Some(path)));
        let url = url.ok_or(".gitmodules gives no URL for it")?;
        let url = if url.starts_with("./") || url.starts_with("../") {
            Address::parse(&self.url).and_then(|parent| parent.join(url)).ok_or("its relative URL leads nowhere")?
        } else {
            url.into()
        };
        Self::new(&url, Reference::Revision(commit.into()), false).map_err(|_| "its URL is not HTTP, Git or SSH")
    }
}

fn setting<'a>(section: &'a str, key: &str) -> Option<&'a str> {
    let mut settings = section.lines().filter_map(|line| line.split_once('='));
    settings.find(|(name, _)| name.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim().trim_matches('"'))
}
