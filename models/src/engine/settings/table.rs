//! Settings as TOML, before they have types: the built-in defaults, and what is laid over them.

use serde::de::{self, DeserializeOwned, IntoDeserializer, Visitor};
use toml::Spanned;
use toml::de::{DeTable, DeValue, Error};

use super::DeviceChoice;

const SHARED_DEFAULTS: &str = include_str!("../../../../configs/defaults.toml");
const CPU_DEFAULTS: &str = include_str!("../../../../configs/cpu.toml");
const CUDA_DEFAULTS: &str = include_str!("../../../../configs/cuda.toml");
pub(super) const VALID_DEFAULTS: &str = "the defaults in configs/ are complete and valid";

/// Each value keeps its place in its text, so an error has a line even after tables are merged.
#[derive(Clone, Default)]
pub struct ConfigTable<'a>(pub DeTable<'a>);

impl<'a> ConfigTable<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        Ok(Self(DeTable::parse(text)?.into_inner()))
    }

    pub fn defaults(device: DeviceChoice) -> Self {
        let own = match device {
            DeviceChoice::Cpu => CPU_DEFAULTS,
            DeviceChoice::Cuda(_) => CUDA_DEFAULTS,
        };
        let [own, shared] =
            [own, SHARED_DEFAULTS].map(|text| Self::parse(text).expect(VALID_DEFAULTS));
        own.over(&shared)
    }

    /// The defaults of the section `[name]`, for the crate that declares it.
    pub fn default_section<T: DeserializeOwned>(name: &str) -> T {
        let section = Self::defaults(DeviceChoice::Cpu).get(name);
        section
            .transpose()
            .and_then(Result::ok)
            .expect(VALID_DEFAULTS)
    }

    /// This table, with `base` showing through wherever it or one of its sections is silent.
    pub fn over(mut self, base: &Self) -> Self {
        for (key, beneath) in &base.0 {
            let own = self.0.entry(key.clone()).or_insert_with(|| beneath.clone());
            if let (DeValue::Table(own), DeValue::Table(beneath)) =
                (own.get_mut(), beneath.get_ref())
            {
                for (key, value) in beneath {
                    own.entry(key.clone()).or_insert_with(|| value.clone());
                }
            }
        }
        self
    }

    /// Reads the keys that `T` declares.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Error> {
        T::deserialize(Spanned::new(0..0, self.0.clone()).into_deserializer())
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, Error> {
        let read = |value: &Spanned<DeValue>| T::deserialize(value.clone().into_deserializer());
        self.0.get(key).map(read).transpose()
    }

    /// The keys that the struct `T` declares.
    pub fn keys_of<T: DeserializeOwned>() -> impl Iterator<Item = &'static str> {
        let mut names: &[_] = &[];
        T::deserialize(FieldNames(&mut names)).ok();
        names.iter().copied()
    }
}

/// Notes the fields that a struct asks for, and gives it nothing.
struct FieldNames<'a>(&'a mut &'static [&'static str]);

impl<'de> de::Deserializer<'de> for FieldNames<'_> {
    type Error = de::value::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("there is no data"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}
