//! A topic in a file of JSON Lines: a header, the messages, and a line that marks the end.

mod export;
mod import;
mod lines;

pub use self::{
    export::{Exported, export},
    import::{Imported, import},
};
