//! A control plane that is used again shows nothing of its last test.

use crate::fixtures::*;

const LEFTOVERS: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: leftover}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: leftover, finalizers: [example.com/never]}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {leftover: 'true'}}}
";

/// Other tests compete for the pool, so this takes control planes until it gets one that it has used itself.
#[test]
fn objects_edits_and_kinds_are_gone_when_a_control_plane_is_lent_again() -> Result<()> {
    let mut used = Vec::new();
    wait_for("a control plane to be lent again", || {
        let world = world_without_agent()?;
        // Each control plane has its own authority, and so its own kubeconfig.
        let kubeconfig = std::fs::read(world.kubeconfig())?;
        assert!(!["namespace/leftover", "configmap/leftover", "widget/one"].iter().any(|object| world.exists(object)));
        assert_eq!(world.object("namespace/default").label("leftover"), None);
        assert!(!world.text("/apis")?.contains("example.com"));
        world.apply(&documents(&[LEFTOVERS, WIDGET_CRD]))?;
        world.await_definitions()?;
        assert!(!world.exists("widget/one"));
        if used.contains(&kubeconfig) {
            return Ok(());
        }
        used.push(kubeconfig);
        world.apply(WIDGET)?;
        anyhow::bail!("each of {} was another", used.len())
    })
}
