//! The work that a channel carries.

use crate::Nanos;

/// One entry of a ring. Those of a channel run one at a time, and are numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Occupies the compute engine.
    Run(Kernel),
    /// Occupies a copy engine. The library moves the bytes.
    Copy {
        /// Which engine.
        route: Route,
        /// How much.
        bytes: u64,
    },
    /// Waits until another channel of the process has finished a command.
    Follow {
        /// The other channel.
        channel: u32,
        /// The command's number.
        number: u64,
    },
    /// Waits until the process releases this command.
    AwaitHost,
}

/// All that the hardware knows of a kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kernel {
    /// Its thread blocks. With none it is a timestamp, which needs only its context's turn.
    pub blocks: u32,
    /// When it ends.
    pub length: Length,
}

/// When a kernel ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// After this much device time.
    Fixed(Nanos),
    /// Once `peers` such kernels, itself included, have started on any devices.
    Barrier {
        /// Tells one collective from another.
        name: u32,
        /// How many take part.
        peers: u32,
    },
    /// Never.
    Endless,
}

/// Each has a copy engine of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// From the host.
    Upload,
    /// To the host, or to another device.
    Download,
    /// Within the device's memory.
    Local,
}

impl Command {
    pub(crate) fn encode(self) -> (u32, u32, u64) {
        match self {
            Self::Run(Kernel { blocks, length }) => match length {
                Length::Fixed(nanos) => (1, blocks, nanos),
                Length::Barrier { name, peers } => {
                    (2, blocks, u64::from(name) << 32 | u64::from(peers))
                }
                Length::Endless => (3, blocks, 0),
            },
            Self::Copy { route, bytes } => (4, route as u32, bytes),
            Self::Follow { channel, number } => (5, channel, number),
            Self::AwaitHost => (6, 0, 0),
        }
    }

    pub(crate) fn decode(opcode: u32, small: u32, large: u64) -> Option<Self> {
        let run = |length| Self::Run(Kernel { blocks: small, length });
        #[expect(clippy::cast_possible_truncation, reason = "it takes the two halves")]
        let (name, peers) = ((large >> 32) as u32, large as u32);
        Some(match opcode {
            1 => run(Length::Fixed(large)),
            2 => run(Length::Barrier { name, peers }),
            3 => run(Length::Endless),
            4 => {
                let route = *[Route::Upload, Route::Download, Route::Local].get(small as usize)?;
                Self::Copy { route, bytes: large }
            }
            5 => Self::Follow { channel: small, number: large },
            6 => Self::AwaitHost,
            _ => return None,
        })
    }
}
