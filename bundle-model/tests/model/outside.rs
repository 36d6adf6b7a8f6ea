//! Files in other programs' formats: chart archives, `.helmignore` and known_hosts.

use std::io::{Cursor, Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use bundle_model::{
    blob,
    chart::{ChartSource, unpack},
    source::{Reference, Remote, entries_of},
};
use serde_json::json;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{source::outline, support::typed};

const CHART: &str = "{apiVersion: v2, name: web, version: 1.0.0}\n";

/// A tar archive of `web/Chart.yaml`. Each program packed its header and the rest as two streams, as parallel packers do.
const BZIP2: &str = "QlpoOTFBWSZTWYVR968AADX/kEqAAEBAAe8ACAAQAHJGnqAEACAAVESZDQZMj0R6nqP1AxSeiA0GQDQdje5mAOTsUF1bCBQK\
    Nm2DEETfFA1CWl7oyzfX1gQ4RB4q9l8TTNoxLIC1ubi7kinChIQqj714QlpoOTFBWSZTWa5WugcAACFbgsAQQAVwEAEAMiPZ\
    igIAAAggAFRQAABkyBoSNDyQGj1P1R8gZggBeqqr6xECJ6HHLGlzW8kT6LWFHBGCeySE/F3JFOFCQrla6Bw=";
const XZ: &str = "/Td6WFoAAATm1rRGAgAhARYAAAB0L+Wj4AH/AEZdADuZSGiXsg3njak2HywWqeLsR2j5LdZXSUjGCD1tKO4LcgFNko6lciT6\
    q43F8TOTI6bqhR7R006ZCtNnl1eowN+FbxSJ/wAAAADLxFgYlHkePwABYoAEAAAASV3tuLHEZ/sCAAAAAARZWv03elhaAAAE\
    5ta0RgIAIQEWAAAAdC/lo+AF/wA2XQA9mEpnQcvrVPgQNr9sflkGZEJX+RIpChmkug1eaVM4OAZzCsXFfB+G4nyzpo2/uqx4\
    oSY60QAAAADZizIlWLf/9wABUoAMAAAAC3IjebHEZ/sCAAAAAARZWg==";
const ZSTD: &str = "KLUv/QRYnQIABAN3ZWIvQ2hhcnQueWFtbAAwMDAwNjQ0MDAwMDA1MTM1MTYAIDB1c3RhcgAwMHJvb3QNABSaFMAMWNMBwJB7\
    AaATEBAQM3moEX4WA+BYuQyZQB0gRPvqKLUv/QRYhQEAVAJ7YXBpVmVyc2lvbjogdjIsIG5hbWU6IHdlYiwgdjEuMC4wfQoA\
    AgDQ4T5v3+kEoTqPow==";

/// 4 MiB of zeros.
const BZIP2_ZEROS: &str = "QlpoOTFBWSZTWVYC4ogAICBIAMAAAAQACCAAMMwFKaYCAbECAeLuSKcKEgrAXFEA";
const XZ_ZEROS: &str = "/Td6WFoAAATm1rRGAgAhAQwAAACPmEGc//8RAWxdAABv/f//o7f/Rz5IFXI5YVG4kijmo4YH+e7kHoLTL8U6PAFLsX7JiopN\
    L6MN2X+m44wjEVPgWRjFdYrid/i2lH8MasDedElk4ulcU7IE2PdEDKtfDW1G6eXDdoi3llestk3haR1v+0uIEGxCy4g/XACP\
    0E6vJiiUcR89jyThcJ6nI1/sKMuF0ZWYin4qkfIndfcZwAaYTZj92K/VkA/EJVP49ZE2MQWlsO5vwXBNRwzRkRGqrWAdus6x\
    JxhcWYbpZlJYvul2rFnk5VsFCPnH2q38+1IrdM0eWyBC+d1TPfgpZAk7gMsqbN+1O/DEvS5fqg8+S2ZCkBMO/xCT+HF4WfgL\
    zf+VKEYPqfx83vuaMC5WwI+F84OBwGXEJVP49ZE2MQWlsO5vwXBNRwzRkRGqrWAdus6xJxhcWYbpZlJYvul2rFnk5VsFCPnH\
    2q38+1IrdM0eWyBC+d1TPfgpZAk7gMsqbN+1O/DEvEgn5lif/xABKwDsc1On/b6ufDEan7eNMW5wnqcjX+woy4XRlZiKfiqR\
    8id19xnABphNmP3Yr9WQD8QlU/j1kTYxBaWw7m/BcE1HDNGREaqtYB26zrEnGFxZhulmUli+6XasWeTlWwUI+cfarfz7Uit0\
    zR5bIEL53VM9+ClkCTuAyyps37U78MS9Ll+qDz5LZkKQEw7/EJP4cXhZ+AvN/5UoRg+p/Hze+5owLlbAj4Xzg4HAZcQlU/j1\
    kTYxBaWw7m/BcE1HDNGREaqtYB26zrEnGFxZhulmUli+6XasWeTlWwUI+cfarfz7Uit0zR5bIEL53VM9+ClkCTuAyyps37U7\
    8MS9Ll+qDz5LZkKQEw7/EJP4cXhZ+AvN/5UoRg+p/Hze+5owLlbAj4Xzg4HAZcQlUQ8/soAB3AAFAEHqpi0AAGtsRXzSCWHb\
    AAHEBYCAgALTUy1YscRn+wIAAAAABFla";
const ZSTD_ZEROS: &str = "KLUv/QRYVAAAEAAAAQD7/znAAgIAEAACABAAAgAQAAIAEAACABAAAgAQAAIAEAACABAAAgAQAAIAEAACABAAAgAQAAIAEAAC\
    ABAAAgAQAAIAEAACABAAAgAQAAIAEAACABAAAgAQAAIAEAACABAAAgAQAAIAEAACABAAAgAQAAIAEAACABAAAgAQAAMAEAAo\
    nbx8";

fn bytes(base64: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(base64).unwrap()
}

fn zipped(entries: &[(&str, &[u8])], method: CompressionMethod) -> Vec<u8> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in entries {
        zip.start_file(*name, SimpleFileOptions::default().compression_method(method)).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

#[test]
fn a_chart_is_unpacked_from_each_format_that_fleet_reads_and_a_cut_one_is_an_error() {
    let mut tar = tar::Builder::new(Vec::new());
    let mut header = tar::Header::new_gnu();
    header.set_size(CHART.len() as u64);
    tar.append_data(&mut header, "web/Chart.yaml", CHART.as_bytes()).unwrap();
    let tar = tar.into_inner().unwrap();
    let skipped_frame = [0x50, 0x2a, 0x4d, 0x18, 1, 0, 0, 0, 9];
    let zip = |method| zipped(&[("web\\Chart.yaml", CHART.as_bytes()), ("__MACOSX/web/._Chart.yaml", b"")], method);
    for (extension, archive) in [
        ("tgz", blob::compress(&tar).unwrap()),
        ("tar", tar),
        ("tar.bz2", bytes(BZIP2)),
        ("txz", bytes(XZ)),
        ("tar.zst", bytes(ZSTD)),
        ("tzst", [&skipped_frame[..], &bytes(ZSTD)].concat()),
        ("zip", zip(CompressionMethod::Deflated)),
        ("ZIP", zip(CompressionMethod::Stored)),
    ] {
        let chart = unpack(&archive, "").unwrap();
        assert_eq!(chart.iter().collect::<Vec<_>>(), [("Chart.yaml", CHART.as_bytes())], "{extension}");
        assert!(unpack(&archive[..archive.len() / 5], "").is_err(), "{extension}");
        let source = ChartSource::of(&typed(&format!("chart: web.{extension}")));
        assert!(matches!(source, Ok(ChartSource::Packed(_))), "{extension}");
    }
}

#[test]
fn each_format_keeps_the_bounds_on_size_memory_and_names() {
    let refusal = |archive: &[u8]| unpack(archive, "").unwrap_err().to_string();
    let half = vec![0; blob::MAX_BYTES / 2 + 1];
    for archive in [
        bytes(BZIP2_ZEROS).repeat(25),
        bytes(XZ_ZEROS).repeat(25),
        bytes(ZSTD_ZEROS).repeat(25),
        zipped(&[("a", &half), ("b", &half)], CompressionMethod::Deflated),
        half.repeat(2),
    ] {
        assert!(refusal(&archive).contains("larger than 96 MiB"), "{:?}", &archive[..4]);
    }
    // These ask for a window of 1 GiB.
    assert!(
        refusal(&bytes("/Td6WFoAAATm1rRGAgAhASQAAABeH8f5AQACaGkKAAD7e+joKlhDTwABGwMLL7kQH7bzfQEAAAAABFla"))
            .contains("not valid xz")
    );
    assert!(refusal(&bytes("KLUv/QSgGQAAaGkKND1Qkg==")).contains("not valid zstd"));
    let mut tampered = bytes(ZSTD);
    *tampered.last_mut().unwrap() ^= 1;
    assert!(refusal(&tampered).contains("checksum"));
    for name in ["../Chart.yaml", "/web/Chart.yaml", "..\\Chart.yaml"] {
        assert!(
            refusal(&zipped(&[(name, b"")], CompressionMethod::Stored)).contains("outside its own folder"),
            "{name}"
        );
    }
}

#[test]
fn a_helmignore_applies_to_the_charts_that_a_bundle_renders_and_to_nothing_else() {
    let with_chart = |at: &str, more: &[(&str, &str)]| {
        let chart = [("Chart.yaml", CHART), (".helmignore", "*.bak\nold/"), ("a.bak", ""), ("old/gone", "-> nowhere")];
        let names = chart.map(|(name, _)| format!("{at}/{name}"));
        let own = names.iter().zip(chart).map(|(name, (_, content))| (name.as_str(), content));
        outline(&own.chain(more.iter().copied()).collect::<Vec<_>>(), "paths: [app]")
    };
    assert_eq!(with_chart("app", &[]), ["repo-app: Chart.yaml"]);
    assert_eq!(
        with_chart("app/web", &[("app/fleet.yaml", "helm: {chart: ./web}"), ("app/b.bak", "")]),
        ["repo-app: b.bak web/Chart.yaml"]
    );
    assert_eq!(
        with_chart("lib", &[("app/fleet.yaml", "helm: {chart: ../lib}")]),
        ["repo-app: .folder .repo/lib/Chart.yaml"]
    );
    let dependent = "{name: app, dependencies: [{name: web, repository: 'file://../lib'}]}";
    assert_eq!(
        with_chart("lib", &[("app/Chart.yaml", dependent), ("app/.helmignore", "charts/*/Chart.yaml")]),
        ["repo-app: Chart.yaml charts/dependency-0/Chart.yaml"]
    );
    let kustomized = [("app/kustomization.yaml", "resources: [a.bak]")];
    assert_eq!(with_chart("app", &kustomized), ["repo-app: Chart.yaml a.bak kustomization.yaml"]);
    assert_eq!(outline(&[("a.yaml", ""), (".helmignore", "*.yaml")], "{}"), ["repo: a.yaml"]);
}

#[test]
fn a_helmignore_that_helm_refuses_is_an_error_at_its_line() {
    for (rules, cause) in [
        ("**/x", "does not support **"),
        ("[a", "unfinished"),
        ("*.yaml", "hides Chart.yaml"),
        ("!keep.txt", "hides everything that it does not match"),
    ] {
        let found = outline(&[("Chart.yaml", CHART), (".helmignore", &format!("# ours\n{rules}"))], "{}");
        assert!(found.len() == 1 && found[0].contains(".helmignore:2") && found[0].contains(cause), "{found:?}");
    }
}

/// An ed25519 key whose bytes are all `seed`.
fn key(seed: u8) -> String {
    format!("ssh-ed25519 {}", BASE64_STANDARD.encode([&b"\0\0\0\x0bssh-ed25519\0\0\0\x20"[..], &[seed; 32]].concat()))
}

fn host_keys(url: &str, known_hosts: &str) -> String {
    Remote::new(url, Reference::DefaultBranch, false).unwrap().host_keys(known_hosts)
}

#[test]
fn a_host_is_found_in_known_hosts_as_openssh_finds_it() {
    // The hashes are those of `ssh-keygen -H`.
    for (url, hosts, found) in [
        ("git@a.example:r", "b.example,A.Example", Some("a.example")),
        ("git@a.example:r", "*.exampl?", Some("a.example")),
        ("git@a.example:r", "*.example,!a.*", None),
        ("git@a.example:r", "a.example.org,aa.example", None),
        ("git@a.example:r", "[a.example]:2222", None),
        ("git@a.example:r", "#,a.example", None),
        ("git@a.example:r", "@cert-authority a.example", None),
        ("git@a.example:r", "|1|JPSro2J6a1R6uCDwzp7pzF13zlU=|rKRrRhIF+PPyMz+B7ilSngAddeo=", Some("a.example")),
        ("git@b.example:r", "|1|JPSro2J6a1R6uCDwzp7pzF13zlU=|rKRrRhIF+PPyMz+B7ilSngAddeo=", None),
        ("ssh://a.example:2222/r", "[a.example]:2222", Some("a.example")),
        ("ssh://a.example:2222/r", "a.example", Some("a.example")),
        ("[git@a.example:2222]:r", "[a.example]:2222", Some("a.example")),
        ("git@[fd00::1]:r", "FD00:0:0::1", Some("fd00::1")),
        ("git@[fd00::1]:r", "fd00::1:1", None),
        ("ssh://[fd00:0::1]:2222/r", "[fd00::0001]:2222", Some("fd00::1")),
        ("ssh://[fd00::1]:2222/r", "[fd00::1]:22", None),
        ("ssh://[fd00::1]:2222/r", "|1|NMh/2/qc0zahD03RaxhFHhUtSlc=|ZL58sZSCrein3XMGdrILZ98GUH0=", Some("fd00::1")),
    ] {
        let expected = found.map(|host| format!("{host} {}\n", key(1))).unwrap_or_default();
        assert_eq!(host_keys(url, &format!("{hosts}\t{} a comment\r\n", key(1))), expected, "{url} {hosts}");
    }
}

#[test]
fn a_bad_line_or_a_revoked_key_in_known_hosts_hides_no_other() {
    let (good, revoked) = (format!("a.example {}\n", key(1)), key(2));
    let bad = format!(
        "b.example ssh-rsa short\n|1|not base64|x {revoked}\n|1|\n{} {revoked}\na.example ssh-ed25519 {}\n\
         a.example 1024 35 1234567890123456789012345\n{:.60}\na.example {revoked}\n@revoked * {revoked}\n",
        "b".repeat(5000),
        "A".repeat(8000),
        good,
    );
    let file = [bad.as_bytes(), b"# caf\xe9\n", good.as_bytes()].concat();
    let secret = entries_of(&json!({"data": {"known_hosts": BASE64_STANDARD.encode(file)}}), true);
    assert_eq!(host_keys("git@a.example:r", &secret["known_hosts"]), good);
}
