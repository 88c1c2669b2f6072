//! Each of these macros declares a type of the format, and converts between it and a type in memory field by field.

/// Fields after `memory_only` are not encoded, and have their default value after decoding.
macro_rules! format_struct {
    ($name:ident for $memory:ty { $($field:ident: $kind:ty),* $(,)? } $(memory_only { $($extra:ident),* })?) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name {
            $($field: $kind,)*
        }

        impl super::Encodable for $memory {
            type Format = $name;

            fn to_format(&self) -> $name {
                $name { $($field: self.$field.to_format(),)* }
            }

            fn from_format(format: $name) -> Result<Self, super::FormatError> {
                Ok(Self {
                    $($field: super::Encodable::from_format(format.$field)?,)*
                    $($($extra: Default::default(),)*)?
                })
            }

            fn level(&self) -> crate::catalog::FormatLevel {
                crate::catalog::FormatLevel::FIRST $(.max(self.$field.level()))*
            }
        }
    };
}

/// `since` gives the level that added a variant. Variants after `memory_only` are never encoded as themselves.
macro_rules! format_enum {
    ($name:ident for $memory:ty {
        $($variant:ident $(($($item:ident: $item_kind:ty),*))? $({ $($field:ident: $kind:ty),* $(,)? })? $(since $level:literal)?,)*
    } $(memory_only { $($local:ident),* })?) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($variant $(($($item_kind),*))? $({ $($field: $kind),* })?,)*
        }

        impl super::Encodable for $memory {
            type Format = $name;

            fn to_format(&self) -> $name {
                match self {
                    $(Self::$variant $(($($item),*))? $({ $($field),* })? => {
                        $name::$variant $(($($item.to_format()),*))? $({ $($field: $field.to_format()),* })?
                    })*
                    $($(Self::$local { .. } => unreachable!("{} is never encoded in this form", stringify!($local)),)*)?
                }
            }

            fn from_format(format: $name) -> Result<Self, super::FormatError> {
                Ok(match format {
                    $($name::$variant $(($($item),*))? $({ $($field),* })? => {
                        Self::$variant
                            $(($(super::Encodable::from_format($item)?),*))?
                            $({ $($field: super::Encodable::from_format($field)?),* })?
                    })*
                })
            }

            fn level(&self) -> crate::catalog::FormatLevel {
                match self {
                    $(Self::$variant $(($($item),*))? $({ $($field),* })? => {
                        crate::catalog::FormatLevel::FIRST
                            $(.max(crate::catalog::FormatLevel($level)))?
                            $($(.max($item.level()))*)?
                            $($(.max($field.level()))*)?
                    })*
                    $($(Self::$local { .. } => crate::catalog::FormatLevel::FIRST,)*)?
                }
            }
        }
    };
}

/// For types in memory that wrap one number.
macro_rules! format_numbers {
    ($($memory:ty => $number:ty,)*) => {$(
        impl super::Encodable for $memory {
            type Format = $number;

            fn to_format(&self) -> $number {
                self.0
            }

            fn from_format(number: $number) -> Result<Self, super::FormatError> {
                Ok(Self(number))
            }
        }
    )*};
}
