//! Decodes x86-64 code, and notes the instruction sets that it uses.

use std::collections::BTreeMap;

use iced_x86::{
    Code, CpuidFeature, Decoder, DecoderOptions, EncodingKind, FlowControl, Instruction, Mnemonic,
    OpKind, Register,
};

/// Code is tallied in stretches of this size, so that one with data in it can be left out.
const STRETCH_BYTES: usize = 2048;
/// Decoding that starts in the middle of an instruction finds the real boundaries within this many instructions.
const INSTRUCTIONS_TO_ALIGN: usize = 12;
/// How far one function is followed.
const FUNCTION_BYTES: usize = 64 << 10;
/// The C library's start-up code reaches its first call within this many instructions.
const START_UP_INSTRUCTIONS: usize = 20;

/// Instruction sets by their names in `/proc/cpuinfo`, each with the address of its first use.
pub type Features = BTreeMap<&'static str, u64>;

/// Code at its address.
#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

/// What one stretch of code holds.
#[derive(Default)]
pub struct Tally {
    pub features: Features,
    /// Instructions in the encodings of AVX and AVX-512. A compiler that may use them writes no others for vectors.
    pub vex: usize,
    /// Vector instructions in the older encoding.
    pub sse: usize,
    pub has_cpuid: bool,
    /// Something did not decode, so it is not all code.
    pub has_data: bool,
}

impl Tally {
    /// Counts one instruction, and records the instruction sets that it needs.
    fn add(&mut self, instruction: &Instruction) {
        if instruction.is_invalid() {
            self.has_data = true;
            return;
        }
        self.has_cpuid |= instruction.code() == Code::Cpuid;
        if instruction.encoding() != EncodingKind::Legacy {
            self.vex += 1;
        } else if instruction.op0_register().is_xmm() || instruction.op1_register().is_xmm() {
            self.sse += 1;
        }
        // Compilers write `tzcnt` for every processor, since older ones run it as `bsf`.
        if instruction.mnemonic() == Mnemonic::Tzcnt {
            return;
        }
        for &feature in instruction.cpuid_features() {
            if let Some(name) = feature_name(feature) {
                self.features.entry(name).or_insert(instruction.ip());
            }
        }
    }
}

/// The body of one function.
pub struct Function {
    pub tally: Tally,
    /// What it calls before its first branch.
    pub certain_calls: Vec<u64>,
}

impl<'a> Text<'a> {
    fn decoder(&self) -> Decoder<'a> {
        Decoder::with_ip(64, self.bytes, self.address, DecoderOptions::NONE)
    }

    /// Returns up to `most_bytes` of the code from the offset `start`.
    fn part(&self, start: usize, most_bytes: usize) -> Option<Self> {
        let rest = self.bytes.get(start..)?;
        Some(Self {
            address: self.address.wrapping_add(start as u64),
            bytes: &rest[..rest.len().min(most_bytes)],
        })
    }

    /// Returns up to `FUNCTION_BYTES` of the code from this address, or `None` if the address lies outside it.
    fn at(&self, address: u64) -> Option<Self> {
        let start = usize::try_from(address.checked_sub(self.address)?).ok()?;
        self.part(start, FUNCTION_BYTES)
    }

    /// Decodes all of the code, and returns a tally for each stretch.
    pub fn tallies(&self) -> Vec<Tally> {
        let mut decoder = self.decoder();
        let mut instruction = Instruction::default();
        let mut tallies = Vec::new();
        while decoder.can_decode() {
            let end = decoder.position() + STRETCH_BYTES;
            let mut tally = Tally::default();
            while decoder.can_decode() && decoder.position() < end {
                decoder.decode_out(&mut instruction);
                // The last instruction may be cut off.
                if decoder.can_decode() || !instruction.is_invalid() {
                    tally.add(&instruction);
                }
            }
            tallies.push(tally);
        }
        tallies
    }

    /// Decodes this many stretches, spread evenly over the code, into one tally.
    pub fn sample(&self, stretches: usize) -> Tally {
        let mut tally = Tally::default();
        for number in 0..stretches {
            let start = self.bytes.len() / stretches * number;
            if let Some(stretch) = self.part(start, STRETCH_BYTES) {
                for instruction in stretch.decoder().into_iter().skip(INSTRUCTIONS_TO_ALIGN) {
                    tally.add(&instruction);
                }
            }
        }
        tally
    }

    /// Finds the address of `main` from the entry point.
    /// The C library's start-up code passes it as the first argument of its first call.
    pub fn main_address(&self, entry: u64) -> Option<u64> {
        let mut first_argument = None;
        for instruction in self
            .at(entry)?
            .decoder()
            .into_iter()
            .take(START_UP_INSTRUCTIONS)
        {
            if instruction.mnemonic() == Mnemonic::Call {
                return first_argument;
            }
            if !matches!(instruction.op0_register(), Register::RDI | Register::EDI) {
                continue;
            }
            first_argument = match (instruction.mnemonic(), instruction.op1_kind()) {
                (Mnemonic::Lea, _) if instruction.is_ip_rel_memory_operand() => {
                    Some(instruction.ip_rel_memory_address())
                }
                (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => {
                    Some(instruction.immediate(1))
                }
                _ => None,
            };
        }
        None
    }

    /// Decodes the function at this address, up to its first `ret` or `jmp`.
    /// It stops earlier if another function seems to begin after a call, since some calls never return.
    pub fn function(&self, address: u64) -> Option<Function> {
        let mut function = Function {
            tally: Tally::default(),
            certain_calls: Vec::new(),
        };
        let mut has_branched = false;
        let mut follows_a_call = false;
        for instruction in self.at(address)?.decoder() {
            let begins_a_function = matches!(
                instruction.mnemonic(),
                Mnemonic::Nop | Mnemonic::Endbr64 | Mnemonic::Push
            );
            if follows_a_call && begins_a_function {
                break;
            }
            function.tally.add(&instruction);
            let flow = instruction.flow_control();
            follows_a_call = matches!(flow, FlowControl::Call | FlowControl::IndirectCall);
            let target = instruction.near_branch_target();
            match flow {
                FlowControl::Next | FlowControl::IndirectCall => {}
                FlowControl::Call if has_branched => {}
                FlowControl::Call => function.certain_calls.push(target),
                FlowControl::ConditionalBranch => has_branched = true,
                _ => break,
            }
        }
        Some(function)
    }
}

/// Returns the name of an instruction set that a compiler uses by itself and that some processor of a cluster lacks.
/// Returns `None` for any other.
fn feature_name(feature: CpuidFeature) -> Option<&'static str> {
    Some(match feature {
        CpuidFeature::SSE3 => "sse3",
        CpuidFeature::SSSE3 => "ssse3",
        CpuidFeature::SSE4_1 => "sse4_1",
        CpuidFeature::SSE4_2 => "sse4_2",
        CpuidFeature::SSE4A => "sse4a",
        CpuidFeature::POPCNT => "popcnt",
        CpuidFeature::AVX => "avx",
        CpuidFeature::AVX2 => "avx2",
        CpuidFeature::BMI1 => "bmi1",
        CpuidFeature::BMI2 => "bmi2",
        CpuidFeature::F16C => "f16c",
        CpuidFeature::FMA => "fma",
        CpuidFeature::FMA4 => "fma4",
        CpuidFeature::MOVBE => "movbe",
        CpuidFeature::GFNI => "gfni",
        CpuidFeature::AVX_VNNI => "avx_vnni",
        CpuidFeature::AVX512F => "avx512f",
        CpuidFeature::AVX512BW => "avx512bw",
        CpuidFeature::AVX512CD => "avx512cd",
        CpuidFeature::AVX512DQ => "avx512dq",
        CpuidFeature::AVX512VL => "avx512vl",
        CpuidFeature::AVX512_VNNI => "avx512_vnni",
        CpuidFeature::AVX512_IFMA => "avx512ifma",
        CpuidFeature::AVX512_VBMI => "avx512vbmi",
        CpuidFeature::AVX512_VBMI2 => "avx512_vbmi2",
        CpuidFeature::AVX512_BITALG => "avx512_bitalg",
        CpuidFeature::AVX512_VPOPCNTDQ => "avx512_vpopcntdq",
        CpuidFeature::AVX512_BF16 => "avx512_bf16",
        CpuidFeature::AVX512_FP16 => "avx512_fp16",
        CpuidFeature::AMX_TILE => "amx_tile",
        _ => return None,
    })
}
