//! The certificate authorities and the HTTP client of a fetch.

use std::{env, ffi::OsString, fs, io, path::Path, time::Duration};

use bundle_model::source::Access;
use tokio::process::Command;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

/// What a child that goes to the network takes from the agent's environment.
const INHERITED: [&str; 8] =
    ["SSL_CERT_FILE", "SSL_CERT_DIR", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"];

fn with_systems(authorities: &str) -> Vec<u8> {
    let system = openssl_probe::probe().cert_file.and_then(|file| fs::read(file).ok()).unwrap_or_default();
    [&system, &b"\n"[..], authorities.as_bytes()].concat()
}

/// OpenSSL and Go both take their authorities from a file that the environment names.
pub fn configure(command: &mut Command, folder: &Path, authorities: &str) -> io::Result<()> {
    command.envs(INHERITED.iter().filter_map(|name| Some::<(_, OsString)>((name, env::var_os(name)?))));
    if !authorities.trim().is_empty() {
        let file = folder.join("authorities.pem");
        fs::write(&file, with_systems(authorities))?;
        command.env("SSL_CERT_FILE", file);
    }
    Ok(())
}

/// Trusts no more than [`configure`] does, and nearly always as much. OpenSSL takes ten times as long to read the
/// system's file of authorities as a poll otherwise does, while from their folder it reads only the one that it needs.
pub fn configure_lightly(command: &mut Command, folder: &Path, authorities: &str) -> io::Result<()> {
    configure(command, folder, "")?;
    let file = folder.join("authorities.pem");
    fs::write(&file, authorities)?;
    command.env("SSL_CERT_FILE", file);
    Ok(())
}

/// It blocks. It takes its proxy from the environment, and sends no credential on to a redirect's target.
#[expect(deprecated, reason = "ring is the provider that kube already builds")]
pub fn client(access: &Access, timeout: Duration) -> ureq::Agent {
    let pem = with_systems(&access.authorities);
    let certificates = parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into())
        .root_certs(RootCerts::from(certificates))
        .disable_verification(access.skips_verification);
    let user_agent = concat!("ballast/", env!("CARGO_PKG_VERSION"));
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(timeout))
        .user_agent(user_agent)
        .build()
        .into()
}
