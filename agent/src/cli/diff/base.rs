//! `ballast diff --base`: the working tree against another commit, both rendered with no cluster.

use std::{collections::BTreeSet, fs, path::Path};

use bundle_model::{
    explain::between::{self, Version, Versions},
    source,
    targeting::{deployment_id, options_for},
};
use git2::{Commit, ObjectType, Repository, build::CheckoutBuilder};
use itertools::Itertools;

use super::report::BundlePreview;
use crate::{
    cli::{
        OperationError,
        offline::{self, Workbench, open_tree},
    },
    runtime::{masking, scratch::Scratch},
};

/// The bundles of one commit.
#[derive(Default)]
struct Side {
    versions: Versions,
    /// Notes and errors. One with no bundle is an error of the scan.
    remarks: Vec<BundlePreview>,
}

pub async fn preview(arguments: &offline::Arguments, revision: &str) -> Result<Vec<BundlePreview>, OperationError> {
    let (workbench, folder) = (arguments.open()?, Scratch::new()?);
    let warning = check_out(&arguments.dir, revision, folder.path()).map_err(|error| {
        let next = "Fetch it first. In CI, fetch the whole history, and any submodules.";
        OperationError::failed(format!("cannot read {revision}: {}", error.message()), next)
    })?;
    let earlier = workbench.with_tree(open_tree(folder.path(), Some(folder.path()))?.0);
    let (base, head) = (render(&earlier).await, render(&workbench).await);

    let about = |bundle: &str| BundlePreview {
        repo: workbench.name().into(),
        bundle: bundle.into(),
        ..BundlePreview::default()
    };
    let mut previews = vec![BundlePreview { warnings: warning.into_iter().collect(), ..about("") }];
    let failed = |side: &Side, bundle: &str| {
        side.remarks.iter().any(|it| it.error.is_some() && [bundle, ""].contains(&&*it.bundle))
    };
    let is_changed =
        |bundle: &str| base.versions.get(bundle).map(|it| &it.id) != head.versions.get(bundle).map(|it| &it.id);
    previews.extend(head.remarks.iter().filter(|it| it.error.is_some() || is_changed(&it.bundle)).cloned());
    for bundle in base.versions.keys().chain(head.versions.keys()).collect::<BTreeSet<_>>() {
        // As for the agent, a bundle that is missing from a faulty commit may only be unreadable.
        if is_changed(bundle) && (head.versions.contains_key(bundle) || !failed(&head, bundle)) {
            let is_unknown = !base.versions.contains_key(bundle)
                && base.remarks.iter().any(|it| it.error.is_some() && it.bundle == *bundle);
            let warnings =
                is_unknown.then(|| format!("it cannot be rendered at {revision}, so all of it shows as new"));
            let steps = between::steps(bundle, &base.versions, &head.versions);
            previews.push(BundlePreview { steps, warnings: warnings.into_iter().collect(), ..about(bundle) });
        }
    }
    Ok(previews)
}

async fn render(workbench: &Workbench<'_>) -> Side {
    let (mut side, mut drafts, groups) = (Side::default(), Vec::new(), workbench.groups());
    let about = |bundle: &str| BundlePreview {
        repo: workbench.name().into(),
        bundle: bundle.into(),
        ..BundlePreview::default()
    };
    for found in workbench.scan() {
        match found {
            Err(error) => side.remarks.push(BundlePreview { error: Some(error.to_string()), ..about("") }),
            Ok((bundle, archive)) => {
                let spec = source::bundle_spec(&workbench.repo, &bundle);
                if let Some(options) = options_for(&spec, &workbench.cluster, &groups.iter().collect_vec()) {
                    drafts.push((workbench.draft(&bundle.name, &archive.unwrap_or_default(), &options).await, bundle));
                }
            }
        }
    }
    let scopes = workbench.scopes_for(drafts.iter().map(|(draft, _)| draft));
    for (draft, bundle) in drafts {
        let (options, is_decrypted, mut blind_spots) = (draft.options.clone(), draft.is_decrypted, Vec::new());
        let mut remark = about(&bundle.name);
        match draft.finish(&scopes, &mut blind_spots) {
            Ok((mut rendered, notes)) => {
                rendered.is_sensitive = Some(is_decrypted || rendered.is_sensitive == Some(true));
                masking::set(&format!("{} at {}", bundle.name, workbench.tree.commit), rendered.secret_words.clone());
                remark.warnings.extend(bundle.notes.iter().chain(&notes).map(ToString::to_string));
                let id = deployment_id(&bundle.contents_id, &options, &[]);
                side.versions.insert(bundle.name, Version { id, options, rendered });
            }
            Err(_) if is_decrypted => {
                remark.error =
                    Some("it cannot be rendered; the cause may quote a secret, and `ballast render` shows it".into());
            }
            Err(error) => remark.error = Some(error.to_string()),
        }
        remark.warnings.extend(blind_spots.iter().map(ToString::to_string));
        side.remarks.push(remark);
    }
    side
}

/// Writes the files of the commit where the checkout around `dir` left `revision`. What has been pushed there since
/// would otherwise show as undone. Returns a warning if that commit cannot be found.
fn check_out(dir: &Path, revision: &str, into: &Path) -> Result<Option<String>, git2::Error> {
    let repository = Repository::discover(dir)?;
    let named = repository.revparse_single(revision)?.peel_to_commit()?;
    let fork = repository.head().and_then(|head| repository.merge_base(head.peel_to_commit()?.id(), named.id()));
    let fork = fork.and_then(|id| repository.find_commit(id)).ok();
    write(&repository, fork.as_ref().unwrap_or(&named), into)?;
    Ok(fork
        .is_none()
        .then(|| format!("no history in common with {revision} is here, so what only that has shows as pruned")))
}

/// Changes neither the index nor the working tree.
fn write(repository: &Repository, commit: &Commit<'_>, into: &Path) -> Result<(), git2::Error> {
    fs::create_dir_all(into).map_err(|error| git2::Error::from_str(&error.to_string()))?;
    let mut options = CheckoutBuilder::new();
    repository.checkout_tree(commit.as_object(), Some(options.target_dir(into).update_index(false).force()))?;
    let mut submodules = Vec::new();
    commit.tree()?.walk(git2::TreeWalkMode::PreOrder, |folder, entry| {
        let path = Path::new(folder).join(&*String::from_utf8_lossy(entry.name_bytes()));
        submodules.extend((entry.kind() == Some(ObjectType::Commit)).then(|| (path, entry.id())));
        git2::TreeWalkResult::Ok
    })?;
    for (path, id) in submodules {
        // One that is not checked out is empty in the working tree too.
        if let Some(inner) = repository.workdir().and_then(|work| Repository::open(work.join(&path)).ok()) {
            write(&inner, &inner.find_commit(id)?, &into.join(path))?;
        }
    }
    Ok(())
}
