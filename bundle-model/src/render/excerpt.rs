//! Reads a few objects of a stored render. Parsed, the whole of a large one takes tens of megabytes.

use std::{collections::BTreeSet, fmt};

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::Rendered;
use crate::{manifest::Manifest, object::ObjectId};

impl Rendered {
    /// The current and superseded manifests of some objects. Every other field is left empty.
    pub fn excerpt(json: &[u8], objects: &BTreeSet<ObjectId>) -> serde_json::Result<Self> {
        serde_json::Deserializer::from_slice(json).deserialize_map(Excerpt(objects))
    }
}

struct Excerpt<'a>(&'a BTreeSet<ObjectId>);

impl<'de> Visitor<'de> for Excerpt<'_> {
    type Value = Rendered;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a render")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Rendered, A::Error> {
        let mut excerpt = Rendered::default();
        while let Some(field) = fields.next_key()? {
            match field {
                "manifests" => excerpt.manifests = fields.next_value_seed(ManifestsOf(self.0))?,
                "superseded" => excerpt.superseded = fields.next_value_seed(ManifestsOf(self.0))?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        Ok(excerpt)
    }
}

/// Parses a list one manifest at a time, and keeps those of some objects.
struct ManifestsOf<'a>(&'a BTreeSet<ObjectId>);

impl<'de> DeserializeSeed<'de> for ManifestsOf<'_> {
    type Value = Vec<Manifest>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for ManifestsOf<'_> {
    type Value = Vec<Manifest>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of manifests")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let manifests = std::iter::from_fn(|| list.next_element::<Manifest>().transpose());
        manifests.filter(|read| read.as_ref().map_or(true, |manifest| self.0.contains(&manifest.id))).collect()
    }
}
