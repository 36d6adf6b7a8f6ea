//! An aggregated API that is down blocks no fix, and is never taken to be absent.

use anyhow::ensure;
use ballast_harness::Fault;

use crate::fixtures::*;

const API_SERVICE: &str = "
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.example.com}
spec:
  {group: example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 100,
   insecureSkipTLSVerify: true, service: {namespace: default, name: absent}}
";
const IMAGE: &str = "/spec/template/spec/containers/0/image";

fn await_outage(world: &World) -> Result<()> {
    wait_for("the API to be down", || {
        let accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
        let request = http::Request::get("/apis").header("accept", accept).body(Vec::new())?;
        ensure!(world.runtime.block_on(world.client.request_text(request))?.contains("\"Stale\""), "it is up");
        Ok(())
    })
}

#[test]
fn the_bundle_that_registers_an_api_can_mend_it() -> Result<()> {
    let mut world = world()?;
    let all = |image| documents(&[API_SERVICE, WIDGET, &web(image)]);
    let (repo, _) = publish(&world, "app", &[("all.yaml", &all("api:1"))])?;
    await_outage(&world)?;
    repo.write("all.yaml", all("api:2"))?.push()?;
    world.await_field("deployment/web", IMAGE, "api:2")?;

    // The same as a chart with one more kind of that API, and for an agent that has never seen the API up.
    world.agent.take().unwrap().terminate()?;
    repo.remove("all.yaml")?.write("Chart.yaml", CHART)?.write("templates/all.yaml", all("api:3"))?;
    repo.write("templates/gadget.yaml", WIDGET.replace("Widget", "Gadget"))?.push()?;
    world.start_agent(|_| {})?;
    world.await_field("deployment/web", IMAGE, "api:3")?;
    await_error(&world, "app", "cannot look up the kinds of example.com/v1").map(drop)
}

#[test]
fn a_chart_that_registers_an_api_loses_nothing_to_its_outage_but_may_unregister_it() -> Result<()> {
    let world = world()?;
    world.apply(&WIDGET_CRD.replace("Namespaced", "Cluster"))?;
    wait_for("the kind", || world.apply(WIDGET))?;
    let condition = r#".Capabilities.APIVersions.Has (printf "%s/%s" "example.com/v1" "Widget")"#;
    let guarded = format!("{{{{ if {condition} }}}}\n{}\n{{{{ end }}}}", config_map("guarded", "1"));
    let files = [("Chart.yaml", CHART), ("templates/if.yaml", &guarded), ("templates/cm.yaml", &config_map("cm", "1"))];
    let (repo, commit) = publish(&world, "app", &files)?;
    world.await_ready("app", &commit)?;

    world.kubectl("label apiservice v1.example.com kube-aggregator.kubernetes.io/automanaged-")?;
    repo.write("fleet.yaml", "helm: {takeOwnership: true}")?.write("templates/api.yaml", API_SERVICE)?.push()?;
    await_outage(&world)?;
    repo.write("templates/cm.yaml", config_map("cm", "2"))?.push()?;
    world.await_field("configmap/cm", "/data/value", "2")?;
    world.await_deployment("app", |_, status| {
        false_message(ConditionType::Supported, &status.conditions).contains("renders ConfigMap default/guarded")
    })?;

    world.await_ready("app", &repo.remove("templates/api.yaml")?.push()?)?;
    assert!(world.exists("configmap/guarded"));
    Ok(())
}

#[test]
fn a_chart_is_rendered_by_a_server_that_has_only_plain_discovery() -> Result<()> {
    let (world, proxy) = proxied()?;
    proxy.inject(|call| (call.path() == "/apis").then_some(Fault::UnknownMediaType));
    let template = config_map("cm", "{{ .Capabilities.APIVersions.Has `apps/v1/Deployment` }}");
    let (_, commit) = publish(&world, "app", &[("Chart.yaml", CHART), ("templates/cm.yaml", &template)])?;
    world.await_ready("app", &commit)?;
    assert!(!proxy.faults().is_empty());
    world.await_field("configmap/cm", "/data/value", "true")
}

#[test]
fn no_chart_loses_an_object_because_an_api_is_down() -> Result<()> {
    let world = world()?;
    world.apply(&WIDGET_CRD.replace("Namespaced", "Cluster"))?;
    wait_for("the kind", || world.apply(&WIDGET.replace("one", "other")))?;
    let has = |what: &str| format!(".Capabilities.APIVersions.Has {what}");
    let charts = [
        ("version", has(r#""example.com/v1""#)),
        ("kind", has(r#""example.com/v1/Widget""#)),
        ("computed", has(r#"(printf "%s/%s" "example.com/v1" "Widget")"#)),
        ("lookup", r#"lookup "example.com/v1" "Widget" "" "other""#.into()),
        ("user", has(r#"(printf "%s/%s" "example.com/v1" "Widget")"#)),
    ];
    let repo = world.git.create("app")?;
    let push = |value: &str| {
        for (name, condition) in &charts {
            let guarded = if *name == "user" { WIDGET.into() } else { config_map(&format!("if-{name}"), "1") };
            repo.write(&format!("{name}/fleet.yaml"), "")?.write(&format!("{name}/Chart.yaml"), CHART)?;
            repo.write(&format!("{name}/templates/always.yaml"), config_map(name, value))?;
            repo.write(
                &format!("{name}/templates/if.yaml"),
                format!("{{{{ if {condition} }}}}\n{guarded}\n{{{{ end }}}}"),
            )?;
        }
        repo.push()
    };
    let commit = push("1")?;
    world.add_repo("app", &repo.url, json!({}))?;
    world.await_ready("app", &commit)?;

    let labels = json!({"kube-aggregator.kubernetes.io/automanaged": null});
    let spec = json!({"insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "absent"}});
    world.patch("apiservice v1.example.com", &json!({"metadata": {"labels": labels}, "spec": spec}))?;
    await_outage(&world)?;
    push("2")?;
    for name in ["version", "kind"] {
        world.await_field(&format!("configmap/{name}"), "/data/value", "2")?;
        let status = world.await_state(&format!("app-{name}"), Ready)?;
        assert_eq!(status.resource_counts.desired_ready, 2, "{name}");
    }
    world.await_field("configmap/user", "/data/value", "2")?;
    world.await_field("configmap/computed", "/data/value", "2")?;
    let conditions = world.await_state("app-computed", Ready)?.conditions;
    assert!(
        false_message(ConditionType::Supported, &conditions)
            .contains("no longer renders ConfigMap default/if-computed")
    );
    await_error(&world, "app-lookup", "helm")?;
    for name in ["version", "kind", "computed", "lookup"] {
        assert!(world.exists(&format!("configmap/if-{name}")), "{name}");
    }
    // A chart that spells out what it asks for is rendered exactly.
    repo.remove("kind/templates/always.yaml")?.push()?;
    world.await_deployment("app-kind", |_, status| status.resource_counts.desired_ready == 1).map(drop)
}
