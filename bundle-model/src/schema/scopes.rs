//! Finds out, with no cluster, which custom kinds have a namespace.

use std::collections::BTreeSet;

use super::{Definition, definitions_in};
use crate::{
    object::group_of,
    render::{DefinedScopes, RawRender},
    source::{SourceReader, Tree},
};

/// The scopes for the kinds in a folder's drafts. They come from the CRDs that those render, or else from Ballast's own,
/// or else from those that are written out anywhere in the tree.
pub fn defined_scopes(drafts: &[&RawRender], tree: &Tree, reader: &dyn SourceReader) -> DefinedScopes {
    let mut scopes = DefinedScopes::new();
    for ((api_version, kind), scope) in drafts.iter().flat_map(|draft| draft.defined_kinds()) {
        scopes.entry((group_of(&api_version).into(), kind)).or_insert(scope);
    }
    learn(&mut scopes, Definition::ours());
    let custom = drafts.iter().flat_map(|draft| &draft.manifests).map(|it| &it.id).filter(|id| !id.is_built_in());
    let unknown = custom.filter(|id| !scopes.contains_key(&(id.group.clone(), id.kind.clone())));
    let unknown: BTreeSet<_> = unknown.map(|id| (id.group.as_str(), id.kind.as_str())).collect();
    learn(&mut scopes, definitions_in(tree, reader, &unknown));
    scopes
}

fn learn(scopes: &mut DefinedScopes, definitions: Vec<Definition>) {
    for Definition { group, kind, scope, .. } in definitions {
        if let Some(scope) = scope {
            scopes.entry((group, kind)).or_insert(scope);
        }
    }
}
