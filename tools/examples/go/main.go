// Prints the SHA-256 of each file, in a goroutine and a span of its own.
package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"runtime"
	"sync"
)

func read(path string, id uint64) ([]byte, error) {
	defer Begin("read", id).End()
	return os.ReadFile(path)
}

func digest(path string, id uint64) {
	defer Begin("file", id).End()
	data, err := read(path, id)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return
	}
	defer Begin("hash", id).End()
	fmt.Printf("%x  %s\n", sha256.Sum256(data), path)
}

func main() {
	var group sync.WaitGroup
	calls := runtime.NumCgoCall()
	for index, path := range os.Args[1:] {
		group.Add(1)
		go func(path string, id uint64) {
			defer group.Done()
			digest(path, id)
		}(path, uint64(index))
	}
	group.Wait()
	fmt.Println(runtime.NumCgoCall()-calls, "cgo calls")
}
