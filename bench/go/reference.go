// Three of the workloads in Go, with its default settings.
//
// Usage: go run reference.go PROGRAM SIZE. It prints the result and the nanoseconds per operation.
// Channels are buffered so that a send does not block, like a post to a port.
package main

import (
	"fmt"
	"log"
	"os"
	"strconv"
	"time"
)

func runPingPong(size int) (result, operationCount int) {
	pings, pongs := make(chan int, 1), make(chan int, 1)
	go func() {
		for range size / 2 {
			pongs <- <-pings + 1
		}
	}()
	for range size / 2 {
		pings <- result + 1
		result = <-pongs
	}
	return result, size
}

func runSkynetNode(parent chan<- int, first, leafCount int) {
	if leafCount == 1 {
		parent <- first
		return
	}
	children, step, total := make(chan int, 10), leafCount/10, 0
	for child := range 10 {
		go runSkynetNode(children, first+child*step, step)
	}
	for range 10 {
		total += <-children
	}
	parent <- total
}

func runSkynet(leafCount int) (result, operationCount int) {
	root := make(chan int, 1)
	go runSkynetNode(root, 0, leafCount)
	return <-root, (10*leafCount - 1) / 9
}

func runChoice(size int) (result, operationCount int) {
	var ports [4]chan int
	for index := range ports {
		ports[index] = make(chan int, 1)
	}
	acks := make(chan int, 1)
	go func() {
		for range size {
			select {
			case item := <-ports[0]:
				acks <- item
			case item := <-ports[1]:
				acks <- item + 1
			case item := <-ports[2]:
				acks <- item + 2
			case item := <-ports[3]:
				acks <- item + 3
			}
		}
	}()
	for item := range size {
		ports[item%4] <- item
		result += <-acks
	}
	return result, size
}

func main() {
	programs := map[string]func(int) (int, int){
		"ping_pong": runPingPong, "skynet": runSkynet, "choice": runChoice,
	}
	if len(os.Args) != 3 || programs[os.Args[1]] == nil {
		log.Fatal("usage: reference ping_pong|skynet|choice SIZE")
	}
	size, err := strconv.Atoi(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	start := time.Now()
	result, operationCount := programs[os.Args[1]](size)
	fmt.Println(result, float64(time.Since(start).Nanoseconds())/float64(operationCount))
}
