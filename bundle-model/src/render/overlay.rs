//! `yaml.overlays`: folders that add to, replace and patch the files of a raw bundle.

use serde_json::Value;

use super::{RenderError, documents, strategic};
use crate::{
    content::Files,
    object::{Lookup, group_of, is_built_in},
    path,
    yaml::to_yaml_safe_json,
};

/// Returns a note for each overlay that does not exist.
pub(super) fn apply(files: &mut Files, overlays: &[String]) -> Result<Vec<String>, RenderError> {
    let mut notes = Vec::new();
    for overlay in overlays {
        let folder = path::join("overlays", overlay);
        let layer = files.within(&folder);
        if layer.is_empty() {
            notes.push(format!("yaml.overlays: there is no folder {folder}"));
        }
        // By name a file comes before its own patch.
        for (name, bytes) in layer.iter() {
            let (within, base) = path::split(name);
            if base.contains("_patch.") {
                let target = path::join(within, &base.replacen("_patch.", ".", 1));
                let patched = patch_file(&target, files.get(&target), &path::join(&folder, name), bytes)?;
                files.insert(target, patched.into())?;
            } else {
                files.insert(name.into(), bytes.into())?;
            }
        }
    }
    Ok(notes)
}

fn patch_file(target: &str, base: Option<&[u8]>, file: &str, patch: &[u8]) -> Result<String, RenderError> {
    let fault = |problem: String| RenderError::Patch { file: file.into(), problem };
    let base = base.ok_or_else(|| fault(format!("failed to find base file {target} to patch")))?;
    let mut objects: Vec<Value> = documents(target, base)?.into_iter().map(|document| document.value).collect();
    for patch in documents(file, patch)? {
        let is_meant = |object: &Value| {
            ["/kind", "/metadata/name"]
                .iter()
                .all(|at| patch.value.pointer(at).is_none_or(|said| object.pointer(at) == Some(said)))
        };
        let index = if objects.len() == 1 { Some(0) } else { objects.iter().position(is_meant) };
        let object = index.and_then(|index| objects.get_mut(index));
        let object =
            object.ok_or_else(|| fault(format!("{target} has no object for the patch at line {}", patch.line)))?;
        patch_object(object, patch.value).map_err(fault)?;
    }
    Ok(objects.iter().map(to_yaml_safe_json).collect::<Vec<_>>().join("\n---\n"))
}

fn patch_object(object: &mut Value, patch: Value) -> Result<(), String> {
    match patch {
        Value::Array(_) => {
            let operations: json_patch::Patch =
                serde_json::from_value(patch).map_err(|_| "it is not a valid JSON patch")?;
            // A copy into itself doubles the object, and so could exhaust memory in a few lines.
            let copies = operations.iter().filter(|step| matches!(step, json_patch::PatchOperation::Copy(_))).count();
            if copies > 8 {
                return Err("it has more than 8 copy operations".into());
            }
            json_patch::patch(object, &operations).map_err(|error| error.to_string())
        }
        Value::Object(_) if is_built_in(group_of(object.text("/apiVersion"))) => strategic::merge(object, &patch),
        Value::Object(_) => {
            json_patch::merge(object, &patch);
            Ok(())
        }
        _ => Err("a patch must be a mapping or a list".into()),
    }
}
