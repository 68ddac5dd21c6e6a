"""A module for each file format: conversion only, apart from reading and writing whole files."""
