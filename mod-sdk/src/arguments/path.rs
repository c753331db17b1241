//! Path parameters as one value, a tuple or a struct.

use serde::{
    Deserializer,
    de::{
        DeserializeOwned, Error as _, IntoDeserializer, Visitor,
        value::{Error, MapDeserializer, SeqDeserializer},
    },
    forward_to_deserialize_any,
};

pub(super) fn parse<T: DeserializeOwned>(params: Vec<(&str, &str)>) -> Result<T, Error> {
    T::deserialize(All(params.into_iter().map(|(name, text)| One { name, text }).collect()))
}

struct All<'a>(Vec<One<'a>>);

#[derive(Clone, Copy)]
struct One<'a> {
    name: &'a str,
    text: &'a str,
}

impl<'a> All<'a> {
    fn only(self) -> Result<One<'a>, Error> {
        match self.0[..] {
            [one] => Ok(one),
            _ => Err(Error::custom(format!(
                "the route has {} parameters, and the handler takes one",
                self.0.len()
            ))),
        }
    }
}

macro_rules! from_the_only_one {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.only()?.$method(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for All<'de> {
    type Error = Error;

    from_the_only_one! {
        deserialize_bool deserialize_char deserialize_str deserialize_string deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128
    }

    forward_to_deserialize_any! { bytes byte_buf unit unit_struct map struct identifier ignored_any }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        MapDeserializer::new(self.0.into_iter().map(|one| (one.name, one))).deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_empty() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        SeqDeserializer::new(self.0.into_iter()).deserialize_any(visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.only()?.deserialize_enum(name, variants, visitor)
    }
}

macro_rules! parsed {
    ($($method:ident $visit:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let unfit = |why| Error::custom(format!("{}: `{}` does not fit: {why}", self.name, self.text));
            visitor.$visit(self.text.parse().map_err(unfit)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for One<'de> {
    type Error = Error;

    parsed! {
        deserialize_bool visit_bool deserialize_f32 visit_f32 deserialize_f64 visit_f64
        deserialize_i8 visit_i8 deserialize_i16 visit_i16 deserialize_i32 visit_i32
        deserialize_i64 visit_i64 deserialize_i128 visit_i128
        deserialize_u8 visit_u8 deserialize_u16 visit_u16 deserialize_u32 visit_u32
        deserialize_u64 visit_u64 deserialize_u128 visit_u128
    }

    forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str(self.text)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        visitor.visit_enum(self.text.into_deserializer())
    }
}

impl<'de> IntoDeserializer<'de> for One<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::parse;

    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "lowercase")]
    enum Shelf {
        Top,
    }

    #[derive(Debug, Deserialize, PartialEq)]
    struct Id(u32);

    #[derive(Debug, Deserialize, PartialEq)]
    struct Place {
        id: Id,
        shelf: Shelf,
    }

    #[test]
    fn parameters_fill_a_value_a_tuple_or_a_struct() {
        let both = || vec![("shelf", "top"), ("id", "007")];
        assert_eq!(parse(vec![("id", "007")]), Ok(String::from("007")));
        assert_eq!(parse(vec![("id", "007")]), Ok(Id(7)));
        assert_eq!(parse(both()), Ok((Shelf::Top, 7_u8)));
        assert_eq!(parse(both()), Ok(Place { id: Id(7), shelf: Shelf::Top }));
    }

    #[test]
    fn a_misfit_names_the_parameter() {
        assert!(parse::<u8>(vec![("id", "x")]).unwrap_err().to_string().starts_with("id: `x` does not fit"));
    }
}
