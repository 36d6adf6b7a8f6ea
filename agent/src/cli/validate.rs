//! `ballast validate`.

use std::collections::{BTreeMap, BTreeSet};

use bundle_model::{
    api::Options,
    cause::{Cause, Place, Reason},
    deploy::{Autoscalers, IgnoreRules, Inventory},
    explain::{Diagnostic, FieldLocator, Locator, Severity, Variant, dependency_faults, variants},
    manifest::Manifest,
    object::ObjectId,
    path,
    render::{DefinedScopes, Rendered, ToolFault},
    rollout::lint::{self, Finding, Folder},
    schema::{Catalog, Definition, LeftOut, NoSchema, Tolerance, definitions_in},
    source::{self, ScannedBundle},
    targeting::{Clearance, plan_release},
    text::counted,
    values::ExpandError,
};
use clap::Args;
use itertools::Itertools;
use serde::Serialize;

use super::{
    OperationError, Verdict,
    offline::{self, BlindSpot, Draft, Workbench},
    terminal::{BAD, FAINT, GOOD, Output, PLAIN, Page, STRONG, WARNING},
};
use crate::{
    render::RendererError,
    runtime::{masking, process::ProcessError},
};

const REVEAL_HINT: &str = "the full text may quote a decrypted value; --reveal shows it";

#[derive(Args)]
#[command(
    after_help = "Exits with 1 if there is an error. Fields are checked against their schemas; `ballast diff` asks the API server about its other rules."
)]
pub struct Arguments {
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Do not check this field, such as spec.template.spec.workloadRef or just workloadRef; may be repeated
    #[arg(long = "skip-field", value_name = "PATH")]
    skipped_fields: Vec<String>,
    /// Do not check the fields of this kind, such as Widget or Widget.example.com; may be repeated
    #[arg(long = "skip-kind", value_name = "KIND")]
    skipped_kinds: Vec<String>,
    /// Show the errors of bundles whose files were decrypted, which may quote the plaintext
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    subject: offline::Arguments,
    #[command(flatten)]
    output: Output,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    bundles: usize,
    renders: usize,
    diagnostics: Vec<Diagnostic>,
    /// The kinds that have no CRD in the tree, each as `Kind.group`.
    unchecked_kinds: BTreeSet<String>,
    /// The encrypted files for which the caller has no key.
    undecrypted_files: BTreeSet<String>,
}

impl Arguments {
    pub async fn run(&self) -> Result<Verdict, OperationError> {
        let workbench = self.subject.open()?;
        let mut checker = Checker {
            workbench: &workbench,
            report: Report::default(),
            owners: BTreeMap::new(),
            renders: Vec::new(),
            catalog: Catalog::default(),
            reveals: self.reveal,
            tolerance: Tolerance {
                kube_version: &self.subject.kube_version,
                skipped_fields: &self.skipped_fields,
                skipped_kinds: &self.skipped_kinds,
            },
        };
        let (mut bundles, mut drafted) = (Vec::new(), Vec::new());
        for found in workbench.scan() {
            checker.report.bundles += 1;
            match found {
                Ok((bundle, archive)) => {
                    drafted.push(checker.draft(&bundle, &archive.unwrap_or_default()).await);
                    bundles.push(bundle);
                }
                Err(error) => {
                    checker.report.diagnostics.push(locator(&workbench, None).diagnose(&error.cause(), error.hint()));
                }
            }
        }
        let scopes = workbench.scopes_for(drafted.iter().flatten().filter_map(|it| it.draft.as_ref().ok()));
        for (bundle, variants) in bundles.iter().zip(drafted) {
            checker.check(bundle, variants, &scopes);
        }
        checker.learn_remaining_kinds();
        let mut faults = dependency_faults(&bundles.iter().collect_vec());
        for bundle in &bundles {
            checker.check_rollouts(bundle);
            checker.check_fields(bundle);
            checker.check_variables(bundle);
            if let Some(cause) = faults.remove(&bundle.name) {
                let hint = match cause.reason {
                    Reason::Warning => "names start with the GitRepo's; give that with --repo-name",
                    _ => "take one of these out of dependsOn",
                };
                checker.report.diagnostics.push(locator(&workbench, Some(bundle)).diagnose(&cause, hint));
            }
        }
        let mut report = checker.report;
        report.diagnostics.sort();
        self.output.print(&report, |page| draw(page, &report))?;
        let fails = report.diagnostics.iter().any(|found| self.strict || found.severity == Severity::Error);
        Ok(if fails { Verdict::Found } else { Verdict::Clean })
    }
}

fn locator<'a>(workbench: &'a Workbench<'_>, bundle: Option<&'a ScannedBundle>) -> Locator<'a> {
    Locator {
        tree: &workbench.tree.tree,
        reader: &workbench.tree,
        bundle: bundle.map_or("", |bundle| &bundle.name),
        folders: bundle.map(|bundle| bundle.folder.clone()).into_iter().collect(),
        options_file: bundle.and_then(|bundle| bundle.options_file.clone()),
    }
}

struct Checker<'a> {
    workbench: &'a Workbench<'a>,
    report: Report,
    /// The first bundle to have each object, without any customization.
    owners: BTreeMap<ObjectId, String>,
    /// Kept until all are rendered, since another bundle may have what a Rollout names, or an object's CRD.
    renders: Vec<Render>,
    catalog: Catalog,
    tolerance: Tolerance<'a>,
    reveals: bool,
}

/// One bundle's draft for one target, or why its values cannot be expanded.
struct Drafted {
    target: String,
    draft: Result<Draft, ExpandError>,
}

/// What is kept of one bundle's render for one target.
struct Render {
    bundle: String,
    target: String,
    /// Where the files are that the manifests name as their origin.
    folders: Vec<String>,
    options: Options,
    left_out: LeftOut,
    /// It has plaintext, which no message may quote.
    is_withheld: bool,
    /// The Rollouts, and the objects that a Rollout can name.
    manifests: Vec<Manifest>,
    /// The objects and hooks whose fields are at fault, or have yet to be checked.
    unsettled: Vec<Manifest>,
}

impl Checker<'_> {
    /// Checks the bundle's own options, and drafts each of its variants.
    async fn draft(&mut self, bundle: &ScannedBundle, archive: &[u8]) -> Vec<Drafted> {
        let spec = source::bundle_spec(&self.workbench.repo, bundle);
        let locator = locator(self.workbench, Some(bundle));
        let strategy = plan_release(spec.rollout_strategy.as_ref(), &[], &Clearance::default()).err();
        let strategy =
            strategy.map(|it| Cause::new(Reason::InvalidStrategy, it).naming(Place::option("rolloutStrategy")));
        self.report.diagnostics.extend(bundle.notes.iter().chain(&strategy).map(|cause| locator.diagnose(cause, "")));

        let mut drafted = Vec::new();
        for Variant { target, options } in variants(bundle, &spec, &self.workbench.cluster) {
            let draft = match options {
                Ok(options) => Ok(self.workbench.draft(&bundle.name, archive, &options).await),
                Err(error) => Err(error),
            };
            drafted.push(Drafted { target, draft });
        }
        drafted
    }

    fn check(&mut self, bundle: &ScannedBundle, variants: Vec<Drafted>, scopes: &DefinedScopes) {
        let mut found = BTreeMap::<Diagnostic, Vec<String>>::new();
        let count = variants.len();
        for variant in variants {
            self.report.renders += 1;
            let target = variant.target.clone();
            for diagnostic in self.attempt(bundle, variant, scopes) {
                found.entry(diagnostic).or_default().push(target.clone());
            }
        }
        self.report.diagnostics.extend(found.into_iter().map(|(diagnostic, targets)| diagnostic.under(targets, count)));
    }

    fn check_rollouts(&mut self, bundle: &ScannedBundle) {
        let (own, others): (Vec<&Render>, Vec<&Render>) = self.renders.iter().partition(|it| it.bundle == bundle.name);
        let mut found = BTreeMap::<Diagnostic, Vec<String>>::new();
        for render in &own {
            let locator = Locator { folders: render.folders.clone(), ..locator(self.workbench, Some(bundle)) };
            let folder =
                Folder { own: &render.manifests, others: others.iter().flat_map(|it| &it.manifests).collect() };
            for rollout in render.manifests.iter().filter(|manifest| lint::is_rollout(&manifest.id)) {
                let canaries = render.options.canary.iter().map(|it| ("canary", &it.deployment));
                let mut named =
                    canaries.chain(render.options.blue_green.iter().map(|it| ("blueGreen", &it.deployment)));
                let (subject, place) = if let Some((option, name)) = named.find(|(_, name)| **name == rollout.id.name) {
                    (format!("{option} for {name}"), Place::option(option))
                } else {
                    (rollout.id.to_string(), Place::of_origin(&rollout.origin))
                };
                for Finding { reason, message, hint } in folder.check(rollout) {
                    let (message, hint) =
                        if render.is_withheld { ("a check fails".into(), REVEAL_HINT.into()) } else { (message, hint) };
                    let cause = Cause::new(reason, format!("{subject}: {message}")).in_place(place.clone());
                    let diagnostic = locator.diagnose(&cause, &hint);
                    found.entry(diagnostic).or_default().push(render.target.clone());
                }
            }
        }
        let found = found.into_iter().map(|(diagnostic, targets)| diagnostic.under(targets, own.len()));
        self.report.diagnostics.extend(found);
    }

    /// Looks in the whole repository for the CRDs that no render has, since the folder may be only a part of it.
    fn learn_remaining_kinds(&mut self) {
        let objects = self.renders.iter().flat_map(|render| &render.unsettled);
        let unknown = objects.filter(|manifest| !self.catalog.knows(manifest));
        let kinds: BTreeSet<(&str, &str)> = unknown.map(|manifest| manifest.id.group_kind()).collect();
        for definition in definitions_in(&self.workbench.tree.tree, &self.workbench.tree, &kinds) {
            self.catalog.learn("", definition);
        }
    }

    fn check_fields(&mut self, bundle: &ScannedBundle) {
        let own = self.renders.iter().filter(|render| render.bundle == bundle.name).collect_vec();
        let mut found = BTreeMap::<Diagnostic, Vec<String>>::new();
        for render in &own {
            let locator = Locator { folders: render.folders.clone(), ..locator(self.workbench, Some(bundle)) };
            let (mut fields, mut diagnostics) = (FieldLocator::new(&locator, &render.options), BTreeSet::new());
            for manifest in &render.unsettled {
                let faults = self.catalog.check(&bundle.name, manifest).unwrap_or_else(|NoSchema| {
                    self.report.unchecked_kinds.insert(format!("{}.{}", manifest.id.kind, manifest.id.group));
                    Vec::new()
                });
                for fault in faults.iter().filter(|fault| !fault.is_of_stand_in(&manifest.body)) {
                    let certainty = self.tolerance.judge(fault, render.left_out);
                    diagnostics.extend(certainty.map(|certainty| fields.diagnose(manifest, fault, certainty)));
                }
            }
            for diagnostic in diagnostics {
                found.entry(diagnostic).or_default().push(render.target.clone());
            }
        }
        let found = found.into_iter().map(|(diagnostic, targets)| diagnostic.under(targets, own.len()));
        self.report.diagnostics.extend(found);
    }

    fn check_variables(&mut self, bundle: &ScannedBundle) {
        let own = self.renders.iter().filter(|render| render.bundle == bundle.name);
        let objects = own.flat_map(|render| &render.unsettled).collect_vec();
        let locator = locator(self.workbench, Some(bundle));
        let hint = "the variables are the object's top-level fields, such as spec and status";
        let causes = self.catalog.unknown_variables(&bundle.config, &objects, &self.tolerance);
        self.report.diagnostics.extend(causes.iter().map(|cause| locator.diagnose(cause, hint)));
    }

    /// Learns a render's CRDs, and returns its objects without those of built-in kinds that have no fault.
    fn sift(&mut self, rendered: Rendered, locator: &Locator<'_>) -> Vec<Manifest> {
        let Rendered { bundle, mut manifests, hooks, .. } = rendered;
        manifests.extend(hooks.into_iter().map(|hook| hook.manifest));
        manifests.retain(|manifest| {
            let file = || match locator.locate(&Place::of_origin(&manifest.origin)) {
                Some((file, _)) => file,
                None => format!("{} of the bundle {bundle}", manifest.origin),
            };
            if let Some(definition) = Definition::of(manifest, file) {
                self.catalog.learn(&bundle, definition);
            }
            let is_sound = self.catalog.is_built_in(&manifest.kind())
                && self.catalog.check(&bundle, manifest).is_ok_and(|faults| faults.is_empty());
            !is_sound && !self.tolerance.skips(&manifest.id)
        });
        manifests
    }

    fn attempt(&mut self, bundle: &ScannedBundle, variant: Drafted, scopes: &DefinedScopes) -> Vec<Diagnostic> {
        let mut locator = locator(self.workbench, Some(bundle));
        let draft = match variant.draft {
            Ok(draft) => draft,
            Err(error) if error.lacks_a_key() => {
                let hint =
                    "the rest was not checked; give --cluster-label or --cluster-values as a real Cluster has them";
                return vec![locator.diagnose(&Cause { reason: Reason::Warning, ..error.cause() }, hint)];
            }
            Err(error) => {
                return vec![locator.diagnose(&error.cause(), "templates in values are Go's, between ${ and }")];
            }
        };
        let options = &draft.options.clone();
        let inner_folders = [&options.helm.chart, &options.kustomize.dir];
        locator.folders.extend(inner_folders.into_iter().filter_map(|inner| path::resolve(&bundle.folder, inner)));
        let (mut blind_spots, is_withheld) = (Vec::new(), draft.is_decrypted && !self.reveals);
        let outcome = draft.finish(scopes, &mut blind_spots);
        self.report.undecrypted_files.extend(blind_spots.iter().filter_map(|blind_spot| match blind_spot {
            BlindSpot::Encrypted { file, .. } => {
                Some(locator.locate(&Place::new(file, 0)).map_or(file.clone(), |it| it.0))
            }
            _ => None,
        }));
        let (rendered, mut notes) = match outcome {
            Ok(rendered) => rendered,
            Err(error) => {
                let found = diagnose(&locator, &error, &blind_spots);
                return vec![match error.without_quotes().filter(|_| is_withheld) {
                    Some(message) => Diagnostic { message, hint: REVEAL_HINT.into(), ..found },
                    None => found,
                }];
            }
        };
        if is_withheld {
            masking::set(&bundle.name, rendered.secret_words.clone());
        }

        let mut inventory = Inventory::default();
        inventory.want(&rendered, &Autoscalers::default(), &BTreeMap::new());
        let unused_rules = IgnoreRules::new(&options.diff.compare_patches).notes(&inventory);
        notes.extend(unused_rules.iter().map(|note| Cause::warning(note).naming(Place::option("diff.comparePatches"))));
        let mut found: Vec<Diagnostic> = notes.iter().map(|note| locator.diagnose(note, "")).collect();
        for manifest in rendered.manifests.iter().filter(|manifest| variant.target.is_empty() && !manifest.chart_crd) {
            let owner = self.owners.entry(manifest.id.clone()).or_insert_with(|| bundle.name.clone());
            if *owner != bundle.name {
                let cause = Cause::warning(format!("{} is also in the bundle {owner}", manifest.id));
                let hint = "in a cluster that has both, the second fails; keep it in one";
                found.push(locator.diagnose(&cause.at(&manifest.origin), hint));
            }
        }
        let manifests = rendered.manifests.iter().filter(|manifest| lint::is_relevant(&manifest.id)).cloned().collect();
        let unsettled = self.sift(rendered, &locator);
        self.renders.push(Render {
            bundle: bundle.name.clone(),
            target: variant.target,
            folders: locator.folders,
            options: options.clone(),
            left_out: left_out(options, &blind_spots),
            is_withheld,
            manifests,
            unsettled,
        });
        found
    }
}

fn left_out(options: &Options, blind_spots: &[BlindSpot]) -> LeftOut {
    if !options.helm.values_from.is_empty() {
        LeftOut::Values
    } else if blind_spots.iter().any(|blind_spot| matches!(blind_spot, BlindSpot::Lookup(_))) {
        LeftOut::Lookups
    } else {
        LeftOut::Nothing
    }
}

/// A failure of Helm is only a warning if the lack of a cluster may explain it.
fn diagnose(locator: &Locator<'_>, error: &RendererError, blind_spots: &[BlindSpot]) -> Diagnostic {
    let mut cause = Cause::new(Reason::RenderFailed, error);
    let hint = match error {
        RendererError::Render(error) => return locator.diagnose(&error.cause(), error.hint()),
        RendererError::Prepare { cause: ProcessError::NotInstalled | ProcessError::TooOld { .. }, .. } => {
            "install it; the agent's image has its own"
        }
        RendererError::Program { program, fault, place, .. } => {
            cause.place.clone_from(place);
            match (blind_spots.first(), *program) {
                (Some(blind_spot), "helm") if *fault != ToolFault::Syntax => {
                    cause.reason = Reason::Warning;
                    &format!("a cluster may fix this, for {blind_spot}")
                }
                (_, "helm") => "check the template, and the values that fleet.yaml gives it",
                _ => "`kustomize build` on that folder shows the same",
            }
        }
        _ => "",
    };
    locator.diagnose(&cause, hint)
}

fn draw(page: &mut Page, Report { bundles, renders, diagnostics, unchecked_kinds, undecrypted_files }: &Report) {
    for Diagnostic { file, line, severity, message, hint, targets, .. } in diagnostics {
        let place = match (file.as_str(), line) {
            ("", _) => String::new(),
            (file, 0) => format!("{file}: "),
            (file, line) => format!("{file}:{line}: "),
        };
        let word = if *severity == Severity::Error { (BAD, "error: ") } else { (WARNING, "warning: ") };
        page.flow("", "    ", &[(STRONG, &place), word, (PLAIN, message)]);
        if !targets.is_empty() {
            page.flow("  ", "    ", &[(FAINT, "for: "), (PLAIN, &targets.join(", "))]);
        }
        if !hint.is_empty() {
            page.flow("  ", "    ", &[(FAINT, "hint: "), (PLAIN, hint)]);
        }
    }
    let errors = diagnostics.iter().filter(|found| found.severity == Severity::Error).count();
    let found = format!("{}, {}", counted(errors, "error"), counted(diagnostics.len() - errors, "warning"));
    page.blank();
    if !unchecked_kinds.is_empty() {
        let line = format!("Not checked, since the tree has no CRD for them: {}.", unchecked_kinds.iter().join(", "));
        page.flow("", "  ", &[(FAINT, &line)]);
    }
    if !undecrypted_files.is_empty() {
        let line = format!("Not decrypted, since no key at hand fits: {}.", undecrypted_files.iter().join(", "));
        page.flow("", "  ", &[(FAINT, &line)]);
    }
    let checked = format!(" in {}, rendered for {}.", counted(*bundles, "bundle"), counted(*renders, "target"));
    page.line(&[(if errors == 0 { GOOD } else { BAD }, &found), (PLAIN, &checked)]);
}
