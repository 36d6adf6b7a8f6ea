//! Which controllers an agent runs, and how they are wired.

use std::{sync::Arc, time::Duration};

use bundle_model::{
    api::BundleDeployment, deploy::Agent, names, source::Demands, status::StateCounts, targeting::Registration,
};
use tracing::info;

use super::{
    AGENT_NAME, WORKSPACE,
    arguments::{Arguments, Role},
};
use crate::{
    controllers::{
        analysis::AnalysisController,
        deploy::{self, DeployController, Upstream},
        notify::NotifyController,
        rollout::RolloutController,
        source,
        targeting::{Registrar, TargetController},
        uplink::{self, Uplink},
    },
    runtime::{
        client::{ApiError, Kube},
        metrics::METRICS,
        process::Bounds,
        refs,
        store::Store,
    },
    storage::{hub::Hub, records::Records},
};

const CATCH_UP: Duration = Duration::from_mins(2);
const MASKING_WAIT: Duration = Duration::from_secs(10);

/// What a role watches before it leads.
#[derive(Clone)]
pub enum Watched {
    Hub(Arc<Hub>),
    Mirror(Arc<Store<BundleDeployment>>),
}

impl Watched {
    fn state_counts(&self) -> Vec<StateCounts> {
        match self {
            Self::Mirror(copies) => StateCounts::of_deployments(&refs(&copies.all())).into(),
            Self::Hub(hub) => {
                let mut all = Vec::from(StateCounts::of_deployments(&refs(&hub.deployments.all())));
                all.extend(StateCounts::of_sources(&refs(&hub.repos.all()), &refs(&hub.helm_ops.all())));
                all.push(StateCounts::of_held_releases(&refs(&hub.bundles.all())));
                all.push(StateCounts::of_clusters(&refs(&hub.clusters.all())));
                all
            }
        }
    }
}

impl Arguments {
    fn mirror_namespace(&self) -> String {
        format!("{:.56}-mirror", self.namespace)
    }

    fn agent(&self, work_namespaces: Vec<String>) -> Agent {
        Agent {
            namespace: self.namespace.clone(),
            name: AGENT_NAME.into(),
            work_namespaces,
            requires_account: self.require_service_account,
        }
    }

    pub(super) async fn watch(&self, kube: &Kube) -> Watched {
        if self.role == Role::Downstream {
            let copies = Store::watch_in(kube, Some(&self.mirror_namespace()));
            copies.listed_eventually().await;
            return Watched::Mirror(copies);
        }
        Watched::Hub(Hub::watch(kube).await)
    }

    pub(super) async fn control(&self, kube: Kube, watched: Watched) -> Result<(), ApiError> {
        METRICS.leader.set(1);
        let counted = watched.clone();
        METRICS.count_at_scrape(move || counted.state_counts());
        match watched {
            Watched::Mirror(copies) => {
                let settings = uplink::Settings {
                    kubeconfig: self.hub_kubeconfig.clone().unwrap_or_default(),
                    agent_namespace: self.namespace.clone(),
                    mirror_namespace: self.mirror_namespace(),
                    heartbeat: self.heartbeat,
                    token_rotation: self.token_rotation,
                };
                let indexes = Records::watch(&kube, Some(&self.mirror_namespace()));
                indexes.cache.listed_eventually().await;
                info!("running downstream");
                let upstream = Upstream {
                    is_mirror: true,
                    deployments: copies.clone(),
                    indexes: indexes.clone(),
                    uploads: Arc::default(),
                    cluster_namespace: self.mirror_namespace(),
                };
                let deployer = self.deployer(&kube, upstream);
                let uplink = async {
                    // Until then the statuses may be as old as the agent's absence, and would open a gate.
                    let _ = tokio::time::timeout(CATCH_UP, deployer.caught_up()).await;
                    let uplink = Uplink::new(kube.clone(), copies, indexes, deployer.removed_bundles(), settings);
                    Box::pin(uplink.run()).await;
                };
                tokio::join!(uplink, self.deploy(&kube, deployer.clone()));
            }
            Watched::Hub(hub) if self.role == Role::Hub => {
                info!("running as a hub");
                self.release(hub).await;
            }
            Watched::Hub(hub) => {
                let wanted = Registration {
                    workspace: WORKSPACE.into(),
                    name: self.cluster_name.clone(),
                    labels: self.cluster_labels.iter().cloned().collect(),
                };
                let upstream = Upstream {
                    is_mirror: false,
                    deployments: hub.deployments.clone(),
                    indexes: hub.indexes.clone(),
                    uploads: hub.uploads.clone(),
                    cluster_namespace: names::cluster_namespace(WORKSPACE, &self.cluster_name),
                };
                let deployer = self.deployer(&kube, upstream);
                let removed_bundles = deployer.removed_bundles();
                let registrar = Registrar { wanted, agent_namespace: self.namespace.clone(), removed_bundles };
                registrar.register(&hub).await?;
                info!(cluster = self.cluster_name, "running");
                tokio::join!(registrar.keep_alive(&hub), self.release(hub.clone()), self.deploy(&kube, deployer));
            }
        }
        Ok(())
    }

    /// The source, notification and target controllers.
    async fn release(&self, hub: Arc<Hub>) {
        let settings = source::Settings {
            demands: Demands { allow_local: self.allow_local_repos, requires_account: self.require_service_account },
            timeout: self.git_timeout,
            agent_namespace: self.namespace.clone(),
        };
        let described = hub.clone();
        METRICS.describe_at_scrape(move || described.sources(|_| true));
        let notifier = NotifyController::new(hub.clone(), self.notification_hosts.clone(), self.ui_url.clone());
        tokio::join!(
            source::run(hub.clone(), settings),
            notifier.run(),
            TargetController::new(hub, self.agent(Vec::new())).run()
        );
    }

    fn deployer(&self, kube: &Kube, upstream: Upstream) -> Arc<DeployController> {
        let settings = deploy::Settings {
            agent: self.agent(vec![WORKSPACE.into(), upstream.cluster_namespace.clone()]),
            render_bounds: Bounds { time: self.render_timeout, mebibytes: self.render_memory },
            renderers: self.renderers.get().into(),
        };
        DeployController::new(upstream, kube.clone(), settings)
    }

    /// The deploy and rollout controllers.
    async fn deploy(&self, kube: &Kube, deployer: Arc<DeployController>) {
        // An abort must not depend on the inventories, so they are not waited for any longer than this.
        let _ = tokio::time::timeout(MASKING_WAIT, deployer.masks_names()).await;
        let analysis = AnalysisController::new(kube.clone(), self.namespace.clone(), self.analysis_hosts.clone());
        tokio::join!(RolloutController::new(kube.clone(), analysis.clone()).run(), analysis.run(), deployer.run());
    }
}
