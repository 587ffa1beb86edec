// runtime_go SECONDS: spends that much CPU time in each way that a goroutine can be running.
package main

/*
extern void calledBack(void);
static volatile unsigned long sink;
static __attribute__((noinline, unused)) void work_in_c(void) {
    for (int i = 0; i < 1000000; i++)
        sink += i;
}
static __attribute__((unused)) void call_back(void) {
    calledBack();
}
*/
import "C"

import (
	"os"
	"strconv"
	"syscall"
	"time"
)

var (
	sink  uint64
	kept  []byte
	stamp time.Time
)

func mix(x uint64) uint64 {
	return x * x / (x | 3) / (x>>7 | 1) // The hot line.
}

//go:noinline
func compute() {
	for i := uint64(0); i < 100000; i++ {
		sink += mix(i + sink)
	}
}

//go:noinline
func allocate() {
	for i := 0; i < 100; i++ {
		kept = make([]byte, 40000)
	}
}

//go:noinline
func readClock() {
	for i := 0; i < 10000; i++ {
		stamp = time.Now()
	}
}

//go:noinline
func callC() { C.work_in_c() }

//export calledBack
func calledBack() { compute() }

//go:noinline
func throughC() { C.call_back() }

func cpuSeconds() float64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func repeat(seconds float64, scene func(), done chan bool) {
	for end := cpuSeconds() + seconds; cpuSeconds() < end; {
		scene()
	}
	done <- true
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	done := make(chan bool)
	for _, scene := range []func(){compute, compute, allocate, readClock, callC, throughC} {
		go repeat(seconds, scene, done)
		<-done
	}
}
