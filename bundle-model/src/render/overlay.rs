//! `yaml.overlays`: folders that add to, replace and patch the files of a raw bundle.

use json_patch::{AddOperation, CopyOperation, MoveOperation, PatchOperation, ReplaceOperation};
use serde_json::Value;

use super::{RenderError, documents_within, strategic};
use crate::{
    cause::{Cause, Place},
    content::Files,
    object::{Lookup, group_of, is_built_in},
    path,
    yaml::{MemoryBudget, to_yaml_safe_json, whole_size},
};

/// Each is matched against every object of its file.
const MAX_PATCHES: usize = 1000;
const MAX_COPIED_BYTES: usize = 16 << 20;

/// What the patches of one bundle have used.
#[derive(Default)]
struct PatchBudget {
    budget: MemoryBudget,
    copied: usize,
}

/// Returns a note for each overlay that does not exist.
pub(super) fn apply(files: &mut Files, overlays: &[String]) -> Result<Vec<Cause>, RenderError> {
    let (mut notes, mut spent) = (Vec::new(), PatchBudget::default());
    for overlay in overlays {
        let folder = path::join("overlays", overlay);
        let layer = files.within(&folder);
        if layer.is_empty() {
            let note = Cause::warning(format!("yaml.overlays: there is no folder {folder}"));
            notes.push(note.naming(Place::option("yaml.overlays")));
        }
        // By name a file comes before its own patch.
        for (name, bytes) in layer.iter() {
            let (within, base) = path::split(name);
            if base.contains("_patch.") {
                let target = path::join(within, &base.replacen("_patch.", ".", 1));
                let patched = patch_file(&target, files.get(&target), &path::join(&folder, name), bytes, &mut spent)?;
                files.insert(target, patched.into())?;
            } else {
                files.insert(name.into(), bytes.into())?;
            }
        }
    }
    Ok(notes)
}

fn patch_file(
    target: &str,
    base: Option<&[u8]>,
    file: &str,
    patch: &[u8],
    spent: &mut PatchBudget,
) -> Result<String, RenderError> {
    let hint = "a patch is named after the file that it changes, as in web_patch.yaml";
    let fault = |problem: String| RenderError::in_file(file, problem, hint);
    let base = base.ok_or_else(|| fault(format!("failed to find base file {target} to patch")))?;
    let mut objects: Vec<Value> =
        documents_within(target, base, &mut spent.budget)?.into_iter().map(|document| document.value).collect();
    let patches = documents_within(file, patch, &mut spent.budget)?;
    if let Some(excess) = patches.get(MAX_PATCHES) {
        return Err(fault(format!("line {}: a file may hold at most {MAX_PATCHES} patches", excess.line)));
    }
    for patch in patches {
        let is_meant = |object: &Value| {
            ["/kind", "/metadata/name"]
                .iter()
                .all(|at| patch.value.pointer(at).is_none_or(|said| object.pointer(at) == Some(said)))
        };
        let index = if objects.len() == 1 { Some(0) } else { objects.iter().position(is_meant) };
        let object = index.and_then(|index| objects.get_mut(index));
        let object =
            object.ok_or_else(|| fault(format!("{target} has no object for the patch at line {}", patch.line)))?;
        patch_object(object, patch.value, spent).map_err(|problem| fault(format!("line {}: {problem}", patch.line)))?;
    }
    Ok(objects.iter().map(to_yaml_safe_json).collect::<Vec<_>>().join("\n---\n"))
}

fn patch_object(object: &mut Value, patch: Value, spent: &mut PatchBudget) -> Result<(), String> {
    match patch {
        Value::Array(_) => {
            let operations: json_patch::Patch =
                serde_json::from_value(patch).map_err(|_| "it is not a valid JSON patch")?;
            operations.iter().try_for_each(|operation| operate(object, operation, spent))
        }
        Value::Object(_) if is_built_in(group_of(object.text("/apiVersion"))) => strategic::merge(object, &patch),
        Value::Object(_) => {
            json_patch::merge(object, &patch);
            Ok(())
        }
        _ => Err("a patch must be a mapping or a list".into()),
    }
}

/// Applies one JSON patch operation, within the budget.
/// A copy into itself doubles an object and its depth, so a few lines could exhaust the memory or the stack.
fn operate(object: &mut Value, operation: &PatchOperation, spent: &mut PatchBudget) -> Result<(), String> {
    let placed = match operation {
        PatchOperation::Add(AddOperation { value, .. }) | PatchOperation::Replace(ReplaceOperation { value, .. }) => {
            Some(value)
        }
        PatchOperation::Copy(CopyOperation { from, .. }) | PatchOperation::Move(MoveOperation { from, .. }) => {
            object.pointer(from.as_str())
        }
        PatchOperation::Remove(_) | PatchOperation::Test(_) => None,
    };
    if let Some(value) = placed {
        spent.copied += if matches!(operation, PatchOperation::Copy(_)) { whole_size(value) } else { 0 };
        if spent.copied > MAX_COPIED_BYTES {
            return Err(format!("copy operations add more than {} MiB", MAX_COPIED_BYTES >> 20));
        }
        spent.budget.reserve_copy(value, operation.path().count()).map_err(|problem| problem.to_string())?;
    }
    json_patch::patch(object, std::slice::from_ref(operation))
        .map_err(|error| format!("the operation on {} failed: {}", error.path, error.kind))
}
