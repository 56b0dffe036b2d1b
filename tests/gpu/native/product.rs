//! product.c, in Rust.
mod driver;
use driver::{report, Gpu};
use gemm::{bfloat16, Launch, Scale};

const M: i32 = 300;
const N: i32 = 264;
const K: i32 = 144;
const PAD: i32 = 8;
const UNTOUCHED: f32 = 1024.0;

fn element(row: i32, column: i32) -> f32 {
    ((row * 7 + column * column / 3 + row * column) % 3 - 1) as f32
}

fn matrix(rows: i32, columns: i32, value: impl Fn(i32, i32) -> f32) -> Vec<f32> {
    (0..rows * columns).map(|at| value(at / columns, at % columns)).collect()
}

fn narrow(values: Vec<f32>) -> Vec<bfloat16> {
    values.iter().map(|value| bfloat16 { bits: (value.to_bits() >> 16) as u16 }).collect()
}

fn main() -> Result<(), gemm::Error> {
    let (a, b) = (narrow(matrix(M, K + PAD, element)), narrow(matrix(N, K + PAD, |j, k| element(j + 1, k))));
    let c = narrow(matrix(M, N + PAD, |_, _| UNTOUCHED));
    let sum = |i, j| (0..K).map(|k| element(i, k) * element(j + 1, k)).sum::<f32>();
    let expected = matrix(M, N + PAD, |i, j| if j < N { 0.5 * sum(i, j) } else { UNTOUCHED });
    let (pitch, c_pitch, scale) = ((K + PAD).into(), (N + PAD).into(), Scale { alpha: 0.5 });
    let small = gemm::hopper_gemm_cutlass_bfloat16_t_64_64_Scale;
    let kernels = [small, gemm::hopper_gemm_cutlass_bfloat16_t_128_256_Scale];
    unsafe {
        let gpu = Gpu::start();
        let launch = Launch { stream: gpu.stream, ..Default::default() };
        let (on_a, on_b) = (gpu.upload(&a), gpu.upload(&b));
        for (name, kernel) in ["tiles of 64 by 64", "tiles of 128 by 256"].into_iter().zip(kernels) {
            let on_c = gpu.upload(&c);
            kernel(&launch, on_a, a.len(), on_b, b.len(), on_c, c.len(), M, N, K, scale, pitch, pitch, c_pitch)?;
            let found = gpu.download(on_c, c.len()).into_iter().map(|each| f32::from_bits(u32::from(each.bits) << 16));
            report(name, found.eq(expected.iter().copied()));
        }
    }
    Ok(())
}
