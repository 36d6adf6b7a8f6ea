//! From a version's files to the plan of its render, with what is encrypted decrypted on the way.

use bundle_model::{
    api::Options,
    content::Files,
    render::{Plan, RenderError},
    sops::{Decryptor, Keys, Sources},
    values::Inputs,
};

use super::api_proxy::SecretReads;
use crate::runtime::off_thread;

pub struct VersionSources<'a> {
    pub bundle: &'a str,
    pub commit: &'a str,
    pub files: Files,
    pub options: &'a Options,
    pub inputs: &'a Inputs,
    /// Go on with stand-in values if a key is missing, as a command does that only checks.
    pub allows_stand_ins: bool,
}

impl VersionSources<'_> {
    /// `keys` is awaited only if something is encrypted. Decrypting counts as reading a Secret.
    pub async fn plan<E: From<RenderError>>(
        self,
        keys: impl Future<Output = Result<Keys, E>>,
        secret_reads: &SecretReads,
    ) -> Result<Plan, E> {
        let Self { bundle, commit, files, options, inputs, allows_stand_ins } = self;
        let (mut sources, values) = (Sources::from(files), inputs.public(&options.helm.values));
        if sources.may_need_keys(&values) {
            let decryptor =
                Decryptor { keys: keys.await?, ignores_mac: options.decryption.ignore_mac, allows_stand_ins };
            let decrypted = off_thread(move || sources.decrypt(values, &decryptor).map(|()| sources));
            sources = decrypted.await.map_err(RenderError::Decryption)?;
        }
        if sources.has_plaintext() {
            secret_reads.note();
        }
        let (bundle, commit, options) = (bundle.to_owned(), commit.to_owned(), options.clone());
        Ok(off_thread(move || Plan::of(&bundle, &commit, sources, &options)).await?)
    }
}
