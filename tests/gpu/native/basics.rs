//! basics.c, in Rust.
mod driver;
use driver::{report, Gpu};
use examples::{Error, Launch, Status};

const N: usize = 3000;

fn main() -> Result<(), Error> {
    let x: Vec<f32> = (0..N).map(|i| (i % 17) as f32).collect();
    let y: Vec<f32> = (0..N).map(|i| (i % 5) as f32).collect();
    let mut keys: Vec<i32> = (0..N as i32).map(|i| i * 37 % 101).collect();
    unsafe {
        let gpu = Gpu::start();
        let (on_x, on_y, on_total, on_keys) = (gpu.upload(&x), gpu.upload(&y), gpu.upload(&[0.0]), gpu.upload(&keys));
        let launch = Launch { stream: gpu.stream, ..Default::default() };

        for _ in 0..2 {
            examples::saxpy(&launch, 1.0, on_x, N, on_y, N, N as i32)?;
        }
        examples::scale(&Launch::default(), on_y, N, 0.5, N as u32)?;
        let expected: Vec<f32> = x.iter().zip(&y).map(|(x, y)| (2.0 * x + y) / 2.0).collect();
        report("saxpy on a stream, then scale on the default one, with no context", gpu.download(on_y, N) == expected);

        let grid = Launch { grid: [3, 1, 1], ..Default::default() };
        gpu.within(|| examples::reduce_float_256(&grid, on_x, N, on_total, 1, N as i32).unwrap());
        report("reduce, in the current context", gpu.download(on_total, 1) == [x.iter().sum::<f32>()]);

        examples::sort_tiles(&launch, on_keys, N, N as i32)?;
        keys.chunks_mut(examples::sort_tiles_TILE as usize).for_each(|tile| tile.sort());
        report("sort_tiles", gpu.download(on_keys, N) == keys);

        let refused = examples::saxpy(&launch, 2.0, on_x, N, on_y, N - 1, N as i32);
        report("a short array is refused", refused.is_err_and(|error| error.status() == Status::InvalidLaunch));
    }
    Ok(())
}
