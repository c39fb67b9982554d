//! Encodes keys so that their bytes sort as their values do.

/// A table's key, or a part of one.
pub trait Key: Sized {
    /// Appends the encoding to `out`.
    fn write(&self, out: &mut Vec<u8>);
    /// Takes one value from the front of `input`.
    fn read(input: &mut &[u8]) -> Option<Self>;
}

macro_rules! integer_keys {
    ($($integer:ty),*) => {$(
        impl Key for $integer {
            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }

            fn read(input: &mut &[u8]) -> Option<Self> {
                let (bytes, rest) = input.split_first_chunk()?;
                *input = rest;
                Some(Self::from_be_bytes(*bytes))
            }
        }
    )*};
}
integer_keys!(u8, u16, u32, u64, u128);

/// Ends with a zero byte, which sorts a prefix first. Callers validate names, so the text holds none.
impl Key for String {
    fn write(&self, out: &mut Vec<u8>) {
        assert!(!self.contains('\0'), "a key holds a zero byte: {self:?}");
        out.extend_from_slice(self.as_bytes());
        out.push(0);
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        let end = input.iter().position(|byte| *byte == 0)?;
        let text = str::from_utf8(&input[..end]).ok()?.to_owned();
        *input = &input[end + 1..];
        Some(text)
    }
}

/// The key of a table with one row.
impl Key for () {
    fn write(&self, _: &mut Vec<u8>) {}

    fn read(_: &mut &[u8]) -> Option<Self> {
        Some(())
    }
}

macro_rules! tuple_keys {
    ($(($($part:ident $index:tt),*)),*) => {$(
        impl<$($part: Key),*> Key for ($($part,)*) {
            fn write(&self, out: &mut Vec<u8>) {
                $(self.$index.write(out);)*
            }

            fn read(input: &mut &[u8]) -> Option<Self> {
                Some(($($part::read(input)?,)*))
            }
        }
    )*};
}
tuple_keys!((A 0, B 1), (A 0, B 1, C 2), (A 0, B 1, C 2, D 3));
