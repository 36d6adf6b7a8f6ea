//! Who `ballast ui` answers. Its pages are tested in `tests/external/browser`.

use ballast_harness::WebView;

use crate::fixtures::*;

#[test]
fn only_the_holder_of_the_link_is_served_and_only_from_its_own_pages() -> Result<()> {
    let (world, repo) = deployed(&[("cm.yaml", &config_map("cm", "1"))])?;
    for address in ["0.0.0.0:0", ":0"] {
        world.cli(&format!("ui --no-open --listen {address}"))?.expect(1, &["would be served with no login"])?;
    }
    let view = WebView::start(&world, world.kubeconfig())?;
    let token = view.link.split_once("?token=").unwrap().1;
    let (host, origin) = (format!("Host: {}", view.host), format!("Origin: http://{}", view.host));
    let status = |request: &str, headers: &[&str]| view.send(request, headers).unwrap()[9..12].to_owned();

    assert_eq!([status("GET /", &[&host]), status("GET /?token=guess", &[&host])], ["401", "401"]);
    let welcome = view.send(&format!("GET //elsewhere.test/?token={token}"), &[&host])?;
    assert!(welcome.contains("location: /\r\n") && welcome.contains("HttpOnly; SameSite=Lax"), "{welcome}");
    let cookie = format!("Cookie: {}", welcome.split_once("set-cookie: ").unwrap().1.split_once(';').unwrap().0);
    let page = wait_for("the page", || {
        let page = view.send("GET /", &[&host, &cookie])?;
        anyhow::ensure!(page.contains("/bundles/fleet-local/app"), "{page}");
        Ok(page)
    })?;
    assert!(page.contains("content-security-policy: default-src 'none';") && !page.contains(token), "{page}");
    assert_eq!(status("GET /", &[&host, &format!("{cookie}0")]), "401");
    for other in ["Host: rebound.test", "Host: 127.0.0.1.rebound.test", "Host: rebound.test@127.0.0.1", "X-No-Host: 1"]
    {
        assert_eq!(status("GET /", &[other, &cookie]), "403", "{other}");
    }

    let pause = format!(
        "/action?verb=pause&kind=GitRepo&namespace=fleet-local&name=app&revision={}",
        repo.git("rev-parse HEAD")?
    );
    let is_paused = || {
        world.get::<Value>(&ballast_harness::Cluster::fleet_path("gitrepos", "app")).unwrap()["spec"]["paused"] == true
    };
    for other in ["Origin: http://127.0.0.1:1", "Origin: null", "Origin: https://elsewhere.test", "X-No-Origin: 1"] {
        assert_eq!(status(&format!("POST {pause}"), &[&host, &cookie, other]), "403", "{other}");
    }
    assert_eq!(status(&format!("POST {pause}"), &[&host, &origin]), "401");
    assert_eq!((status(&format!("GET {pause}"), &[&host, &cookie]).as_str(), is_paused()), ("200", false));
    assert_eq!((status(&format!("POST {pause}"), &[&host, &cookie, &origin]).as_str(), is_paused()), ("200", true));

    // A repair is of the version that was shown.
    let repair = "POST /action?verb=repair&kind=Bundle&namespace=fleet-local&name=app&cluster=fleet-local/local&revision=earlier";
    assert!(view.send(repair, &[&host, &cookie, &origin])?.contains("another version of it is deployed"));
    Ok(())
}
