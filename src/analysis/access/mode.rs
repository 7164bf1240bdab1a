//! The bits of a file's mode. On a folder, "execute" is the right to search it.

pub const SETUID: u16 = 0o4000;
pub const SETUID_OR_SETGID: u16 = 0o6000;

pub const OWNER_READ: u16 = 0o400;
pub const OWNER_EXECUTE: u16 = 0o100;
pub const GROUP_READ: u16 = 0o040;
pub const GROUP_EXECUTE: u16 = 0o010;
pub const OTHERS_EXECUTE: u16 = 0o001;

pub const ANY_EXECUTE: u16 = 0o111;
pub const ANY_FOR_GROUP_OR_OTHERS: u16 = 0o077;
