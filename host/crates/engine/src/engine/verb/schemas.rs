//! The schemas that verbs refer to in the OpenAPI document.

use utoipa::{
    ToSchema,
    openapi::{Ref, RefOr, Schema},
};

/// The schemas in the document's `components`, by name.
pub type Schemas = Vec<(String, RefOr<Schema>)>;
pub type SchemaFn = fn(&mut Schemas) -> RefOr<Schema>;

/// Adds the type's schema, with those of its parts, and returns a reference to it.
pub fn schema_of<T: ToSchema>(schemas: &mut Schemas) -> RefOr<Schema> {
    schemas.push((T::name().into(), T::schema()));
    T::schemas(schemas);
    Ref::from_schema_name(T::name()).into()
}

/// An object, in the shape that mods also get.
#[derive(ToSchema)]
#[schema(as = Object)]
pub struct AnyObject {}

/// A page of what mods also read, in the shapes that they get.
#[derive(ToSchema)]
#[schema(as = Page, rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes the protocol's type")]
pub struct AnyPage {
    #[schema(value_type = Vec<Object>)]
    items: (),
    next_cursor: Option<String>,
}
