//! What the operator, or an application in another language, can do with extension points.

pub mod verbs;

use std::sync::Arc;

use modhost_common::{error::Result, release::Release};
use modhost_protocol::{points::Extension, text::nearest};

use self::verbs::{PointMod, PointStatus};
use super::status::{self, Status};
use crate::{engine::Engine, instance::fit::misfits, points::Point};

pub const UNDECLARED: &str = "the application has declared no such point";

/// The declared points, and then those that mods extend and nobody has declared.
pub async fn list(engine: &Engine) -> Result<Vec<PointStatus>> {
    let mods = status::list(engine).await?;
    let declared = engine.context().points.all();
    let is_declared = |name: &&String| declared.iter().any(|point| point.name == **name);
    let mut undeclared: Vec<_> =
        mods.iter().flat_map(|status| status.extends.keys()).filter(|name| !is_declared(name)).collect();
    undeclared.sort();
    undeclared.dedup();
    let named = declared
        .iter()
        .map(|point| (&point.name, Some(point)))
        .chain(undeclared.into_iter().map(|name| (name, None)));
    Ok(named.map(|(name, point)| describe(name, point, &mods)).collect())
}

pub async fn status_of(engine: &Engine, name: &str) -> Result<PointStatus> {
    Ok(describe(name, Some(&engine.context().points.get(name)?), &status::list(engine).await?))
}

fn describe(name: &str, point: Option<&Arc<Point>>, all: &[Status]) -> PointStatus {
    let prefix = format!("points ({name}): ");
    let of_mod = |status: &Status| {
        let misfits =
            status.notes.iter().filter_map(|note| note.strip_prefix(&prefix)).map(Into::into).collect();
        let order = *status.extends.get(name).filter(|_| status.enabled)?;
        Some(PointMod { id: status.id.clone(), order, state: status.state, misfits })
    };
    let mut mods: Vec<_> = all.iter().filter_map(of_mod).collect();
    mods.sort_by_key(|extender| extender.order);
    PointStatus { name: name.into(), declaration: point.map(|point| (*point.declaration).clone()), mods }
}

/// What does not fit between a release and the application's points. With no host running, the points that an
/// application declares in its code are not known, so only a likely misspelling is reported.
pub fn notes(engine: &Engine, release: &Release, handled: &[Extension]) -> Vec<String> {
    let points = &engine.context().points;
    let note = |name: &String| match points.get(name) {
        Ok(point) => {
            let extension = handled.iter().find(|extension| extension.name == *name);
            extension.map(|extension| misfits(extension, &point.declaration)).unwrap_or_default()
        }
        Err(_) => {
            let fact = format!("it extends `{name}`, and {UNDECLARED}");
            let declared = points.all();
            let near = nearest(name, declared.iter().map(|point| point.name.as_str()));
            Vec::from_iter(
                near.map(|near| format!("{fact}; did you mean `{near}`?"))
                    .or(engine.running().map(|_| fact.clone())),
            )
        }
    };
    engine.config().policy_for(release).extends.keys().flat_map(note).collect()
}
