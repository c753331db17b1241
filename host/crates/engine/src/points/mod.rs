//! The application's extension points: their declarations, and runs of them.

mod run;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use async_trait::async_trait;
use foldhash::HashMap;
use modhost_common::{
    error::{Code, Result},
    json::Schema,
};
use modhost_protocol::{
    points::{DEFAULT_TIMEOUT_MS, Declaration, Mode},
    registrations::bad_timeout,
    services::check_name,
    text::{excerpt, nearest},
};
use modhost_store::{Store, caches::Cache};
use parking_lot::Mutex;

pub use self::run::Run;

const KIND: &str = "point";

pub struct Points {
    store: Store,
    /// Those of the application that embeds this host. They hide stored ones of the same name.
    own: Mutex<HashMap<String, Arc<Point>>>,
    all: ArcSwap<HashMap<String, Arc<Point>>>,
}

pub struct Point {
    pub name: String,
    pub declaration: Arc<Declaration>,
    input: Option<Schema>,
    output: Option<Schema>,
}

impl Points {
    pub fn new(store: &Store) -> Arc<Self> {
        let points = Arc::new(Self { store: store.clone(), own: Mutex::default(), all: ArcSwap::default() });
        store.add_cache(Arc::downgrade(&points) as _);
        points
    }

    /// Call it while the services are assembled, which is before the first reload.
    pub fn declare_own(&self, points: Vec<Point>) {
        self.own.lock().extend(points.into_iter().map(|point| (point.name.clone(), Arc::new(point))));
    }

    pub async fn declare(&self, point: &Point) -> Result<()> {
        self.refuse_own(&point.name)?;
        // An application declares its points at each start, which then costs no write.
        if self.all.load().get(&point.name).is_some_and(|known| known.declaration == point.declaration) {
            return Ok(());
        }
        self.store.declare(KIND, &point.name, &*point.declaration).await
    }

    /// Returns whether it was declared.
    pub async fn remove(&self, name: &str) -> Result<bool> {
        self.refuse_own(name)?;
        Ok(check_name(name).is_ok() && self.store.undeclare(KIND, name).await?)
    }

    pub fn get(&self, name: &str) -> Result<Arc<Point>> {
        let all = self.all.load();
        all.get(name).cloned().ok_or_else(|| {
            let error =
                Code::NotFound("point_not_found").because(format!("no point is named `{}`", excerpt(name)));
            match nearest(name, all.keys().map(String::as_str)) {
                Some(near) => error.fix(format!("did you mean `{near}`?")),
                None => {
                    error.fix("the application declares its points, and `modhost points list` shows them")
                }
            }
        })
    }

    /// In the order of their names.
    pub fn all(&self) -> Vec<Arc<Point>> {
        let mut all: Vec<_> = self.all.load().values().cloned().collect();
        all.sort_by(|a, b| a.name.cmp(&b.name));
        all
    }

    /// Of those names, the ones that are declared.
    pub fn declarations_of<'a>(
        &self,
        names: impl Iterator<Item = &'a String>,
    ) -> BTreeMap<String, Arc<Declaration>> {
        let all = self.all.load();
        names.filter_map(|name| Some((name.clone(), Arc::clone(&all.get(name)?.declaration)))).collect()
    }

    fn refuse_own(&self, name: &str) -> Result<()> {
        if !self.own.lock().contains_key(name) {
            return Ok(());
        }
        Err(Code::Conflict
            .because(format!("the application declares `{name}` in its code"))
            .fix("change it there"))
    }
}

#[async_trait]
impl Cache for Points {
    async fn reload(&self) -> Result<()> {
        let stored = self.store.declarations::<Declaration>(KIND).await?;
        let before = self.all.load();
        let compile = |(name, declaration): (String, Declaration)| {
            let unchanged = before.get(&name).filter(|known| *known.declaration == declaration).cloned();
            (name.clone(), unchanged.unwrap_or_else(|| Arc::new(Point::new(name, declaration))))
        };
        self.all.store(Arc::new(stored.into_iter().map(compile).chain(self.own.lock().clone()).collect()));
        Ok(())
    }
}

impl Point {
    /// Says what is wrong with the name or the declaration, if anything is. It blocks.
    pub fn checked(name: String, declaration: Declaration) -> Result<Self> {
        let point = Self::new(name, declaration);
        let schemas = [("inputSchema", &point.input), ("outputSchema", &point.output)];
        let bad_schema = || {
            let fault = |(field, schema): (_, &Option<Schema>)| {
                Some(format!("`{field}`: {}", schema.as_ref()?.verify().err()?))
            };
            schemas.into_iter().find_map(fault)
        };
        let fault =
            check_name(&point.name).err().map(String::from).or(bad_timeout(point.declaration.timeout_ms));
        match fault.or_else(bad_schema) {
            Some(why) => Err(Code::InvalidArguments
                .because(format!("the point `{}` cannot be declared: {why}", excerpt(&point.name)))),
            None => Ok(point),
        }
    }

    fn new(name: String, declaration: Declaration) -> Self {
        // What one mod of a chain gives, the next one takes.
        let as_input = declaration.input_schema.as_ref().filter(|_| declaration.mode == Mode::Chain);
        Self {
            name,
            input: declaration.input_schema.as_ref().map(Schema::new),
            output: declaration.output_schema.as_ref().or(as_input).map(Schema::new),
            declaration: Arc::new(declaration),
        }
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(self.declaration.timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS))
    }
}
