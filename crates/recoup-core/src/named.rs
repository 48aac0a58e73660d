//! Enums whose variants have one name in the store, the configuration and JSON.

/// Declares a fieldless enum with `ALL`, `as_str`, `Display`, `FromStr` and serde, all from one list of names.
///
/// ```
/// recoup_core::named_enum! {
///     /// A side of the books.
///     pub enum Side as "side" {
///         /// Left.
///         Debit = "debit",
///         /// Right.
///         Credit = "credit",
///     }
/// }
/// assert_eq!("debit".parse(), Ok(Side::Debit));
/// ```
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* $vis:vis enum $name:ident as $what:literal {
        $($(#[$variant_meta:meta])* $variant:ident = $text:literal),+ $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, ::serde::Serialize, ::serde::Deserialize)]
        $vis enum $name {
            $($(#[$variant_meta])* #[serde(rename = $text)] $variant),+
        }

        impl $name {
            /// Every variant, in order.
            $vis const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name in the store, the configuration and JSON.
            $vis fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),+
                }
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl ::std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => Err($crate::Error::unknown_choice($what, text, [$($text),+])),
                }
            }
        }
    };
}

/// Gives a [`named_enum!`] its OpenAPI schema. utoipa's derive cannot see names that pass through a macro.
#[cfg(feature = "openapi")]
#[macro_export]
macro_rules! enum_schema {
    ($name:ident as $title:literal) => {
        impl ::utoipa::PartialSchema for $name {
            fn schema() -> ::utoipa::openapi::RefOr<::utoipa::openapi::Schema> {
                let text = ::utoipa::openapi::ObjectBuilder::new().schema_type(::utoipa::openapi::Type::String);
                text.enum_values(Some(Self::ALL.iter().map(|variant| variant.as_str()))).into()
            }
        }

        impl ::utoipa::ToSchema for $name {
            fn name() -> ::std::borrow::Cow<'static, str> {
                $title.into()
            }
        }
    };
}
