// format_loop FILE...: formats those Go sources over and over.
package main

import (
	"go/format"
	"log"
	"os"
)

func main() {
	for {
		for _, path := range os.Args[1:] {
			source, err := os.ReadFile(path)
			if err == nil {
				_, err = format.Source(source)
			}
			if err != nil {
				log.Fatal(err)
			}
		}
	}
}
