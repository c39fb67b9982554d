//! Tests of real `holdfast` processes, from outside. They share one program, so that it is linked once.
