//! rules.c, in Rust.
mod driver;
use driver::{report, Gpu};

fn main() -> Result<(), library::Error> {
    unsafe {
        let gpu = Gpu::start();
        let launch = library::Launch { stream: gpu.stream, ..Default::default() };

        let blocks = gpu.upload(&[0; 1000]);
        library::spread(&launch, blocks, 1000, 1000)?;
        report("spread", gpu.download(blocks, 1000) == [16; 1000]);

        let (matrix, tile) = (gpu.upload(&Vec::from_iter((0..180).map(|i| i as f32))), gpu.upload(&[0.0; 128]));
        library::first_tile(&launch, matrix, 180, 20, tile, 128, 9)?;
        report("first_tile", gpu.download(tile, 128).into_iter().eq((0..128).map(|i| (i / 16 * 20 + i % 16) as f32)));
    }
    Ok(())
}
