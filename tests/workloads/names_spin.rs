// names_spin SECONDS: a generic method, in a module, uses that much time.
mod engine {
    pub struct Mill<T>(pub T);

    impl<T: Copy> Mill<T> {
        #[inline(never)]
        pub fn grind(&self, seconds: f64) {
            let start = std::time::Instant::now();
            while start.elapsed().as_secs_f64() < seconds {
                for _ in 0..300000 {
                    unsafe { std::ptr::read_volatile(&self.0) };
                }
            }
        }
    }
}

fn main() {
    let seconds = std::env::args().nth(1).map_or(1.0, |text| text.parse().unwrap());
    engine::Mill(7u32).grind(seconds);
}
